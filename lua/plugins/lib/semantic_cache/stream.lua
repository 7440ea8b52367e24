-- Joins a stream's events into the answer that the request would have had without `stream`.
-- A member whose pieces it does not know how to join makes it give up.
local json = require("perigee").json

local M = {}

-- Each joins a piece to what there is so far, and returns nil if it cannot.
---@alias semantic_cache.Joiner fun(so_far: any, piece: any): any

---@type semantic_cache.Joiner
local function latest(so_far, piece)
  return piece == "" and so_far or piece
end

-- Pieces are listed, and joined once at the end.
local Text = {}

---@type semantic_cache.Joiner
local function text(so_far, piece)
  so_far = so_far or setmetatable({}, Text)
  so_far[#so_far + 1] = piece
  return type(piece) == "string" and so_far or nil
end

---@type semantic_cache.Joiner
local function list(so_far, piece)
  if type(piece) ~= "table" or piece[1] == nil and next(piece) then
    return nil
  end
  so_far = so_far or json.array()
  for _, item in ipairs(piece) do
    so_far[#so_far + 1] = item
  end
  return so_far
end

---@param joiners table<string, semantic_cache.Joiner>
---@param otherwise? semantic_cache.Joiner
---@return semantic_cache.Joiner
local function object(joiners, otherwise)
  return function(so_far, piece)
    if type(piece) ~= "table" then
      return nil
    end
    so_far = so_far or {}
    for name, value in pairs(piece) do
      if value ~= json.null then
        local join = joiners[name] or otherwise
        so_far[name] = join and join(so_far[name], value)
        if so_far[name] == nil then
          return nil
        end
      end
    end
    return so_far
  end
end

-- A list whose items say where they belong, with no gap at the end of the stream.
---@param join semantic_cache.Joiner
---@return semantic_cache.Joiner
local function indexed(join)
  return function(so_far, piece)
    if not list(nil, piece) then
      return nil
    end
    so_far = so_far or json.array()
    for _, item in ipairs(piece) do
      local index = type(item) == "table" and item.index
      if type(index) ~= "number" or index < 0 or index % 1 ~= 0 then
        return nil
      end
      so_far[index + 1] = join(so_far[index + 1], item)
      if not so_far[index + 1] then
        return nil
      end
    end
    return so_far
  end
end

local call = object({ name = text, arguments = text })
local delta = object({
  role = latest,
  content = text,
  reasoning = text,
  reasoning_content = text,
  refusal = text,
  annotations = list,
  function_call = call,
  tool_calls = indexed(object({ index = latest, id = latest, type = latest, ["function"] = call })),
})
local choice = object({
  index = latest,
  delta = delta,
  logprobs = object({ content = list, refusal = list }),
  token_ids = list,
  finish_reason = latest,
  stop_reason = latest,
  matched_stop = latest,
})
local join_event = object({ choices = indexed(choice) }, latest)

---@param value any
---@return any # with its texts joined; nil if a list has a gap
local function settle(value)
  if type(value) ~= "table" then
    return value
  elseif getmetatable(value) == Text then
    return table.concat(value)
  end
  for name, member in pairs(value) do
    value[name] = settle(member)
    if value[name] == nil or type(name) == "number" and name > 1 and value[name - 1] == nil then
      return nil
    end
  end
  return value
end

---@param joined table a choice
local function make_message(joined)
  local message = joined.delta or {}
  joined.message, joined.delta = message, nil
  message.role = message.role or "assistant"
  for _, tool_call in ipairs(message.tool_calls or {}) do
    tool_call.index = nil
  end
  local is_call = message.function_call or message.tool_calls and message.tool_calls[1]
  if not message.content or is_call and message.content == "" then
    message.content = json.null
  end
end

---@param events string
---@return table? answer nil unless the stream is whole, and all of it is understood
function M.join(events)
  local answer, is_done = {}, false
  for line in events:gmatch("[^\r\n]+") do
    local data = line:match("^data: ?(.*)")
    if data == "[DONE]" then
      is_done = true
    elseif data and (is_done or not join_event(answer, json.decode(data))) then
      return nil
    elseif line:find("^error:") or line:find("^event: ?error") then
      return nil
    end
  end
  if not (is_done and answer.choices and settle(answer.choices)) then
    return nil
  end
  for _, joined in ipairs(answer.choices) do
    make_message(joined)
  end
  return answer
end

return M
