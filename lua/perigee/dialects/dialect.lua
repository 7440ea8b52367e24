-- Makes a dialect from its table. See docs/dialects.md.
local core_prompt = require("perigee.core.prompt")
local core_reading = require("perigee.core.reading")
local tables = require("perigee.util.tables")

local M = {}

---@class perigee.DialectTable
---@field name string `req.api`
---@field admit fun(s: perigee.State): perigee.Failure? reads the body for model and stream
---@field error_body fun(status: integer, code: string?, message: string): string
---@field error_event? fun(status: integer, code: string?, message: string): string ends a stream
---@field inputs string[] the members that have the text, in the order in which an engine reads them
---@field identity? string[] members that keep two prompts from sharing a cache
---@field preamble? string[] members that an engine reads before the inputs
---@field also_shape? string[] other members that change a prompt's token ids
---@field is_uncached? boolean no engine reads the text as a prompt, so it has no tokens
---@field answer? perigee.core.Rule[] nil for OpenAI's shape, which C knows
---@field streams_lines? boolean rather than events
---@field echoes_prompt? boolean its output begins with the prompt
---@field has_history? boolean the engine adds earlier turns to the prompt
---@field has_model_in_path? boolean it stays there when a script replaces the body
---@field by_body? fun(s: perigee.State): perigee.Dialect for a route that several dialects have
---@field has_plain_errors? boolean production-stack's, where that has any
---@field before_relay? fun(s: perigee.State, leg: integer, member: perigee.Member) at a 200
---@field generates? table<string, true> the paths whose streams have a ledger, and can be split
---@field takes_messages? table<string, true> those of them that are chats

---@class perigee.Dialect: perigee.DialectTable
---@field generates table<string, true>
---@field takes_messages table<string, true>
---@field routes? perigee.DialectRoutes of the one that its file returns
---@field prompt_layout any
---@field shapes_prompt table<string, true>
---@field reading perigee.core.Reading|false
---@field text fun(get: fun(name: string): any): string

---@param content any a message's
---@return string?
local function text_of_content(content)
  if type(content) ~= "table" then
    return type(content) == "string" and content or nil
  end
  local parts = {}
  for _, part in ipairs(content) do
    local text = type(part) == "table" and part.text or part
    parts[#parts + 1] = type(text) == "string" and text or nil
  end
  return table.concat(parts, " ")
end

---@param value any
---@param texts string[]
local function gather(value, texts)
  if type(value) ~= "table" then
    texts[#texts + 1] = text_of_content(value)
  elseif value[1] == nil then
    texts[#texts + 1] =
      text_of_content(value.content or value.text or value.datatype == "BYTES" and value.data)
  end
  for _, item in ipairs(type(value) == "table" and value or {}) do
    gather(item, texts)
  end
end

---@param ... string[]?
---@return string[]
local function joined(...)
  local all = {}
  for i = 1, select("#", ...) do
    for _, name in ipairs(select(i, ...) or {}) do
      all[#all + 1] = name
    end
  end
  return all
end

---@param given perigee.DialectTable
---@return perigee.Dialect
function M.new(given)
  local dialect = tables.copy(given) --[[@as perigee.Dialect]]
  local identity, parts = given.identity or { "model" }, joined(given.preamble, given.inputs)
  dialect.generates, dialect.takes_messages = given.generates or {}, given.takes_messages or {}
  dialect.prompt_layout = core_prompt.layout(identity, given.is_uncached and {} or parts)
  dialect.shapes_prompt = tables.set_of(joined(identity, parts, given.also_shape))
  dialect.reading = given.answer and core_reading.new(given.answer, given.streams_lines) or false
  function dialect.text(get)
    local texts = {}
    for _, name in ipairs(dialect.inputs) do
      gather(get(name), texts)
    end
    return table.concat(texts, "\n")
  end
  return dialect
end

-- The same dialect, for a route that differs in these.
---@param dialect perigee.Dialect
---@param changes table
---@return perigee.Dialect
function M.variant(dialect, changes)
  local given = tables.copy(dialect)
  for name, value in pairs(changes) do
    given[name] = value
  end
  return M.new(given)
end

return M
