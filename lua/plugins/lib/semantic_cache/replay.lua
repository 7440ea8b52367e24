-- Sends a stored answer, in the form that the request asks for.
local perigee = require("perigee")

local json = perigee.json

---@return string
local function new_id()
  local uuid = ("xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx"):gsub("[xy]", function(digit)
    return ("%x"):format(digit == "x" and math.random(0, 15) or math.random(8, 11))
  end)
  return "chatcmpl-" .. uuid
end

-- Takes `answer` apart. Each choice has one event with all its output, and one with its end.
---@param answer table
---@param wants_usage boolean
---@return string
local function as_events(answer, wants_usage)
  local choices, usage, events = answer.choices, answer.usage, {}
  local function add(choice)
    answer.choices = json.array({ choice })
    events[#events + 1] = "data: " .. json.encode(answer) .. "\n\n"
    answer.prompt_token_ids, answer.prompt_logprobs = nil, nil -- once is enough
  end

  answer.object, answer.usage = "chat.completion.chunk", nil
  for i, choice in ipairs(choices) do
    local index, delta = choice.index or i - 1, choice.message
    for position, call in ipairs(type(delta.tool_calls) == "table" and delta.tool_calls or {}) do
      call.index = position - 1
    end
    add({
      index = index,
      delta = delta,
      logprobs = choice.logprobs,
      token_ids = choice.token_ids,
      finish_reason = json.null,
    })
    choice.message, choice.logprobs, choice.token_ids = nil, nil, nil
    choice.index, choice.delta = index, json.object()
    add(choice)
  end
  if wants_usage then
    answer.usage = usage
    add(nil)
  end
  return table.concat(events) .. "data: [DONE]\n\n"
end

---@param req perigee.Request
---@param hit semantic_cache.Hit is used up
return function(req, hit)
  local answer, headers = hit.entry.answer, { ["x-semantic-cache"] = hit.tier }
  answer.id, answer.object, answer.created = new_id(), "chat.completion", math.floor(perigee.now())
  answer.model = answer.model or req.model
  answer.cached, answer.similarity_score = true, hit.similarity
  if not req.stream then
    return req:respond(200, answer, headers)
  end
  headers["content-type"], headers["cache-control"] = "text/event-stream", "no-cache"
  local wants_usage = req:get({ "stream_options", "include_usage" }) == true
  req:respond(200, as_events(answer, wants_usage), headers)
end
