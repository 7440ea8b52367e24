-- Reads a YAML or JSON file into plain tables, and remembers where each value was written.
--
-- Keys are always strings, so a table with an item 1 is a list. Null is an absent value. Aliases
-- are expanded into copies. No message repeats a value, which may be a secret.
local from_json = require("perigee.util.yaml.from_json")
local nodes = require("perigee.util.yaml.nodes")
local text = require("perigee.util.text")

local fail, MAX_DEPTH, NULLS = nodes.fail, nodes.MAX_DEPTH, nodes.NULLS

local M = {}

-- What aliases may add to a file, in bytes. A node counts as NODE_COST, plus its text.
local MAX_EXPANSION = 4 * 1024 * 1024
local NODE_COST = 16

local CORE_TAG = "tag:yaml.org,2002:"
local WORDS = {}
for word, value in pairs({ ["true"] = true, ["false"] = false }) do
  WORDS[word], WORDS[word:upper()], WORDS[word:gsub("^.", string.upper)] = value, value, value
end
for _, word in ipairs({ ".inf", ".Inf", ".INF" }) do
  WORDS[word], WORDS["+" .. word], WORDS["-" .. word] = math.huge, math.huge, -math.huge
end
for _, word in ipairs({ ".nan", ".NaN", ".NAN" }) do
  WORDS[word] = 0 / 0
end
local TAG_TYPES = { bool = "boolean", int = "number", float = "number", null = "nil" }

-- The line of a key or list item; without one, or for one that is not there, of the table.
---@alias perigee.YamlLines fun(tbl: table, key?: string|integer): integer?
-- A scalar's text before it became a number or a boolean, such as "1.10" or "007".
---@alias perigee.YamlWritten fun(tbl: table, key: string|integer): string?

---@param word string
---@return number?
local function to_number(word)
  if word:find("^0o[0-7]+$") then
    return tonumber(word:sub(3), 8)
  elseif word:find("^0x%x+$") or word:find("^[-+]?[%d.][%d.eE+-]*$") then
    return tonumber(word)
  end
end

---@param node perigee.YamlNode
---@return string? name of a tag of the core schema
local function core_tag(node)
  if not node.tag or node.tag == "!" then
    return node.tag and "str"
  end
  local name = node.tag:sub(1, #CORE_TAG) == CORE_TAG and node.tag:sub(#CORE_TAG + 1)
  local known = name == "str" or TAG_TYPES[name]
  if node.children then
    known = name == (node.kind == "map" and "map" or "seq")
  end
  if not known then
    fail(node.line, 'this tag is not supported; quote text that begins with "!"')
  end
  return name or nil
end

---@param node perigee.YamlNode
---@return string|number|boolean|nil
local function scalar_value(node)
  local word, tag = assert(node.text), core_tag(node)
  if tag == "str" or not (tag or node.plain) then
    return word
  end
  local value = WORDS[word]
  if value == nil and not NULLS[word] then
    value = to_number(word) or word
  end
  if tag and type(value) ~= TAG_TYPES[tag] then
    fail(node.line, "this value is not a !!" .. tag)
  end
  return value
end

-- Where a table and its entries were written. A null entry has a line too.
---@class perigee.YamlPlaces
---@field line integer
---@field lines table<string|integer, integer>
---@field texts table<string|integer, string>

---@class perigee.YamlBuilder
---@field places table<table, perigee.YamlPlaces>
---@field expansion integer
---@field alias_line? integer of the outermost alias that is being expanded
local Builder = {}
Builder.__index = Builder

---@param tbl table
---@param key string|integer
---@param line integer
---@param node perigee.YamlNode
---@param depth integer
function Builder:put(tbl, key, line, node, depth)
  local places = self.places[tbl]
  tbl[key] = self:build(node, depth + 1)
  places.lines[key] = line
  places.texts[key] = tbl[key] ~= nil and (node.target or node).text or nil
end

-- Gives `map` those keys of a "<<" value that it lacks.
---@param map table
---@param node perigee.YamlNode
---@param depth integer
function Builder:merge(map, node, depth)
  local value, places = self:build(node, depth + 1), self.places[map]
  for _, base in ipairs((node.target or node).kind == "list" and value or { value or false }) do
    if type(base) ~= "table" or base[1] ~= nil then
      fail(node.line, '"<<" takes a mapping or a list of mappings')
    end
    for key, line in pairs(self.places[base].lines) do
      if not places.lines[key] then
        map[key], places.lines[key], places.texts[key] =
          base[key], line, self.places[base].texts[key]
      end
    end
  end
end

---@param map table
---@param children perigee.YamlNode[]
---@param depth integer
function Builder:fill_map(map, children, depth)
  local lines, merged = self.places[map].lines, {}
  for i = 1, #children, 2 do
    local key, line = children[i].target or children[i], children[i].line
    if not key.text then
      fail(line, 'a key must be text; quote a value that begins with "{"')
    elseif
      key.plain
      and key.text:find("[:=]")
      and children[i + 1].plain
      and children[i + 1].text == ""
    then
      fail(line, 'a key has no value; write "key: value", with a space after the colon')
    elseif lines[key.text] then
      fail(line, ("the key %s is already on line %d"):format(text.quote(key.text), lines[key.text]))
    end
    self:charge(children[i])
    if key.plain and key.text == "<<" then
      merged[#merged + 1] = children[i + 1]
    else
      self:put(map, key.text, line, children[i + 1], depth)
    end
  end
  for _, node in ipairs(merged) do
    self:merge(map, node, depth)
  end
end

---@param node perigee.YamlNode
function Builder:charge(node)
  if self.alias_line or node.target then
    self.expansion = self.expansion + NODE_COST + #((node.target or node).text or "")
    if self.expansion > MAX_EXPANSION then
      fail(self.alias_line or node.line, "the aliases expand to too much data")
    end
  end
end

---@param node perigee.YamlNode
---@param depth integer
---@return any
function Builder:build(node, depth)
  if node.target then
    local outer = self.alias_line
    self.alias_line = outer or node.line
    local value = self:build(node.target, depth)
    self.alias_line = outer
    return value
  end
  self:charge(node)
  if depth > MAX_DEPTH then
    fail(self.alias_line or node.line, ("nested more than %d levels deep"):format(MAX_DEPTH))
  elseif not node.children then
    return scalar_value(node)
  end
  core_tag(node)
  local tbl = {}
  self.places[tbl] = { line = node.line, lines = {}, texts = {} }
  if node.kind == "map" then
    self:fill_map(tbl, node.children, depth)
    return tbl
  end
  for i, item in ipairs(node.children) do
    self:put(tbl, i, item.line, item, depth)
    if tbl[i] == nil then
      fail(item.line, "this list item is empty or null; remove it, or quote it if it is text")
    end
  end
  return tbl
end

---@param source string
---@param builder perigee.YamlBuilder
---@return table
local function read(source, builder)
  -- libyaml refuses a tab even on a blank or comment line. In a block of text, it is content.
  if not source:find("[|>][-+%d]*[ \t]*[#\n]") then
    source = source:gsub("%f[^\n%z] *\t[ \t]*%f[#\n%z]", "")
  end
  local root = nodes.compose(from_json.respell(source) or source)
  if root and not root.children then
    fail(root.line, 'expected "key: value" lines or a list')
  end
  return root and builder:build(root, 1) or {}
end

---@param bytes string the file as it was saved
---@param name string for messages
---@return table? value
---@return perigee.YamlLines|string lines_or_problem "name:line: cause" when there is no value
---@return perigee.YamlWritten? written
function M.parse(bytes, name)
  local places = {}
  local builder = setmetatable({ places = places, expansion = 0 }, Builder)
  local ok, result = pcall(read, (text.clean(bytes):gsub("\r\n?", "\n")), builder)
  if not ok then
    if type(result) ~= "table" then
      error(result, 0)
    end
    return nil, ("%s:%d: %s"):format(name, result.line, result.cause)
  end
  local function lines(tbl, key)
    return places[tbl] and (places[tbl].lines[key] or places[tbl].line)
  end
  local function written(tbl, key)
    return places[tbl] and places[tbl].texts[key]
  end
  return result, lines, written
end

return M
