-- Changes to a request, and scopes that undo them again, so that they reach one leg alone.
-- A scope costs nothing until something is edited inside it.
local json = require("perigee.core.json")
local prompt = require("perigee.prompt")
local tables = require("perigee.util.tables")

local M = {}

local CREDENTIAL_HEADERS = { "authorization", "x-api-key", "api-key" }

---@class perigee.EditMark
---@field path string
---@field query? string
---@field model string
---@field stream boolean
---@field stand_in? string
---@field put_model? function
---@field scope integer the one whose edits it undoes

-- Call before any change.
---@param s perigee.State
function M.prepare(s)
  local marks = s.marks
  if s.scope > (marks and marks[1] and marks[#marks].scope or 0) then
    s.host.request.mark(s) -- first: if it raises, there must be no mark here either
    marks = marks or {}
    s.marks = marks
    marks[#marks + 1] =
      { path = s.path, query = s.query, model = s.model, stream = s.stream, scope = s.scope }
    marks[#marks].stand_in, marks[#marks].put_model = s.stand_in, s.put_model
  end
end

---@param s perigee.State
---@return integer outer the scope to go back to
function M.open(s)
  local outer = s.scope
  s.scope = outer + 1
  return outer
end

---@param s perigee.State
---@param outer integer
function M.close(s, outer)
  s.scope = outer
  local marks = s.marks
  while marks and marks[1] and marks[#marks].scope > outer do
    s.host.request.undo(s) -- first, as in `prepare`
    local mark = marks[#marks]
    marks[#marks] = nil
    s.path, s.query, s.model, s.stream = mark.path, mark.query, mark.model, mark.stream
    if mark.put_model then
      s.stand_in, s.put_model = mark.stand_in, mark.put_model
    end
    prompt.forget(s)
  end
end

---@param s perigee.State
---@param place perigee.Place
local function note_change(s, place)
  if s.dialect.shapes_prompt[type(place) == "table" and place[1] or place] then
    prompt.forget(s)
  end
end

---@param s perigee.State
---@param place perigee.Place
---@param raw string? nil removes
function M.set_raw(s, place, raw)
  local name = type(place) == "table" and #place == 1 and place[1] or place
  local model = name == "model" and raw and json.decode(raw)
  if name == "model" and type(model) ~= "string" then
    error("model must be a string", 0)
  end
  M.prepare(s)
  note_change(s, place)
  if model and s.put_model then
    s.put_model(s, model)
  else
    s.host.request.set_raw(s, place, raw)
  end
  if model then
    s.model = model
  elseif name == "stream" then
    s.stream = s.host.request.get_raw(s, "stream") == "true"
  end
end

---@param s perigee.State
---@param place perigee.Place
---@param value any nil removes
function M.set(s, place, value)
  M.set_raw(s, place, value ~= nil and json.encode(value) or nil)
end

-- For a leg that is about to start. A member that the body lacks is added as it is sent, which
-- spares a copy of the body.
---@param s perigee.State
---@param name string
---@param raw string? nil removes
---@param added string the members so far that are to go at the end of the body
---@return string added
function M.set_member(s, name, raw, added)
  local present = s.host.request.get_raw(s, name)
  if not present then
    return raw and added .. ',"' .. name .. '":' .. raw or added
  elseif present ~= raw then
    M.set_raw(s, name, raw)
  end
  return added
end

---@param s perigee.State
---@param place perigee.Place
---@param value any
function M.insert(s, place, value)
  M.prepare(s)
  note_change(s, place)
  s.host.request.insert_raw(s, place, json.encode(value))
end

-- What the client sent to say who it is, whatever has been put in its place since.
---@param s perigee.State
---@return string credential empty if there was none
function M.credential(s)
  if not s.credential then
    local found
    for _, name in ipairs(CREDENTIAL_HEADERS) do
      found = found or s.host.request.header(s, name)
    end
    s.credential = found or ""
  end
  return s.credential
end

-- Replaces the client's credential with a backend's key.
---@param s perigee.State
---@param key string
function M.set_key(s, key)
  M.prepare(s)
  for _, name in ipairs(CREDENTIAL_HEADERS) do
    s.host.request.set_header(s, name, name == "authorization" and "Bearer " .. key or nil)
  end
end

---@param s perigee.State
---@param name string
---@param value? string|number
function M.set_header(s, name, value)
  if type(name) == "string" and tables.index_of(CREDENTIAL_HEADERS, name:lower()) then
    M.credential(s)
  end
  M.prepare(s)
  s.host.request.set_header(s, name, value)
end

---@param s perigee.State
---@param body string|table a JSON object
function M.set_body(s, body)
  local text, problem = json.validate(type(body) == "string" and body or json.encode(body))
  if not text or text:sub(1, 1) ~= "{" then
    error("a body must be a JSON object" .. (problem and ": " .. problem or ""), 0)
  end
  M.prepare(s)
  prompt.forget(s)
  s.host.request.set_body(s, text)
  if s.stand_in then
    s.host.request.set_header(s, "content-type", "application/json")
    s.host.request.set_header(s, "content-encoding", nil)
    s.host.request.set_header(s, "inference-header-content-length", nil)
  end
  local model, refusal, cause = s.host.request.index(s)
  -- Without one in the body, the model of a form goes there too.
  if model or s.stand_in and not s.dialect.has_model_in_path then
    s.put_model = nil
  end
  s.stand_in = nil
  if refusal == "syntax" then
    error("a body must be a JSON object: " .. cause, 0)
  end
  s.model, s.stream = model or s.model, s.host.request.get_raw(s, "stream") == "true"
end

-- Sets the path or the query, which go into the request line as they are.
---@param s perigee.State
---@param field "path"|"query"
---@param value any
function M.set_target(s, field, value)
  if field == "path" and (type(value) ~= "string" or not value:find("^/[^%c ?#]*$")) then
    error("path must begin with / and have no space, ?, # or control character", 0)
  elseif
    field == "query"
    and value ~= nil
    and (type(value) ~= "string" or value:find("[%c #]"))
  then
    error("query must be a string with no space, # or control character", 0)
  end
  M.prepare(s)
  s[field] = value
end

return M
