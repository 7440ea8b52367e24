-- What vLLM's /tokenize must be asked, to give the ids that it will make of a request.
local json = require("perigee.core.json")

local M = {}

local CHAT_MEMBERS = {
  "tools",
  "chat_template",
  "add_generation_prompt",
  "continue_final_message",
  "add_special_tokens",
}

-- A chat has these beside its template's arguments, and /tokenize takes them only among those.
---@param get fun(name: string): string?
---@return string? object
local function template_arguments(get)
  local given, documents, effort =
    get("chat_template_kwargs"), get("documents"), get("reasoning_effort")
  if not (documents or effort) or given and given:sub(1, 1) ~= "{" then
    return given
  end
  -- Of two members with one name, the later counts.
  local parts = { effort and '"enable_thinking":' .. tostring(json.decode(effort) ~= "none") }
  parts[#parts + 1] = given and given:find('"', 1, true) and given:sub(2, -2) or nil
  parts[#parts + 1] = documents and '"documents":' .. documents
  parts[#parts + 1] = effort and '"reasoning_effort":' .. effort
  return "{" .. table.concat(parts, ",") .. "}"
end

-- The body's members but for the model, each after a comma. Nil for a prompt that it cannot take.
---@param s perigee.State
---@return string?
function M.members(s)
  local request, parts = s.host.request, {}
  local function get(place)
    local raw = request.get_raw(s, place)
    return raw ~= "null" and raw or nil
  end
  local function add(name, raw)
    if raw then
      table.insert(parts, (',"%s":'):format(name))
      table.insert(parts, raw)
    end
  end

  if s.dialect.takes_messages[s.path] then
    add("messages", get("messages"))
    if not parts[1] then
      return nil
    end
    for _, name in ipairs(CHAT_MEMBERS) do
      add(name, get(name))
    end
    add("chat_template_kwargs", template_arguments(get))
  else
    local text = get("prompt")
    if text and text:sub(1, 1) == "[" and request.len(s, "prompt") == 1 then
      text = get({ "prompt", 1 })
    end
    if not text or text:sub(1, 1) ~= '"' then
      return nil
    end
    add("prompt", text)
    add("add_special_tokens", get("add_special_tokens"))
  end
  return table.concat(parts)
end

return M
