-- All that a client can tell from a stream, however it was cut into events.
local M = {}

local function given(value)
  return type(value) ~= "userdata" and value or nil
end

local function extend(into, name, items)
  for _, item in ipairs(given(items) or {}) do
    into[name] = into[name] or {}
    table.insert(into[name], item)
  end
end

local function append(into, name, text)
  into[name] = (given(text) or "") ~= "" and (into[name] or "") .. text or into[name]
end

local function read_choice(said, choice)
  local delta = choice.delta or {}
  assert(not said.finish, "a choice goes on after its finish")
  said.roles = said.roles + (given(delta.role) and 1 or 0)
  said.finish = given(choice.finish_reason)
  append(said, "text", choice.text)
  for _, name in ipairs({ "content", "reasoning", "reasoning_content" }) do
    append(said, name, delta[name])
  end
  for _, call in ipairs(delta.tool_calls or {}) do
    append(said, "call", call.id)
    append(said, "call", call["function"].name)
    append(said, "call", call["function"].arguments)
  end
  extend(said, "ids", choice.token_ids)
  extend(said, "prompt_ids", choice.prompt_token_ids)
  for name, items in pairs(given(choice.logprobs) or {}) do
    extend(said, "logprobs." .. name, items)
  end
  assert(choice.stop_reason ~= "recomputed", "the marker has reached the client")
end

-- Raises if the stream is out of order, or changes its identity.
function M.of_events(events)
  local said, first = { roles = 0 }, nil
  for _, event in ipairs(events) do
    local json = event.json
    assert(not (said.done or said.error), "an event follows the end")
    if event.data == "[DONE]" then
      said.done = true
    elseif event.data and assert(json, "an event is not JSON").error then
      said.error = json.error
    elseif event.data then
      first = first or json
      for _, name in ipairs({ "id", "object", "created", "model" }) do
        assert(json[name] == first[name], "the stream changes its " .. name)
      end
      assert(not said.usage, "an event follows the usage")
      said.object, said.usage = json.object, given(json.usage)
      extend(said, "prompt_ids", json.prompt_token_ids)
      for _, choice in ipairs(json.choices) do
        read_choice(said, choice)
      end
    end
  end
  return said
end

-- The same, of a response that must be whole. It closes the connection.
function M.of(response)
  response:finish().socket:close()
  if response.status ~= 200 then
    return { roles = 0, error = response.json.error }
  end
  assert(response.unparsed == "", "the stream ends in half an event")
  return M.of_events(response.events)
end

return M
