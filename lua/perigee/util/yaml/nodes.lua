-- Makes a tree of libyaml's events, and explains what is wrong with a file's syntax.
local core = require("perigee.core.yaml")

local M = {}

-- Leaves room for string.buffer, which serialises 100 levels.
local MAX_DEPTH = 64
local NULLS = { [""] = true, ["~"] = true, null = true, Null = true, NULL = true }
local NO_BREAK_SPACE = "\194\160"

M.MAX_DEPTH, M.NULLS = MAX_DEPTH, NULLS

---@class perigee.YamlNode: perigee.core.YamlEvent
---@field children? perigee.YamlNode[] in a map, keys and values in turn
---@field target? perigee.YamlNode an alias's

---@param line integer
---@param cause string
local function fail(line, cause)
  error({ line = line, cause = cause }, 0)
end
M.fail = fail

---@param source string
---@param number integer
---@return string
local function line_at(source, number)
  local next_line, content = source:gmatch("([^\n]*)\n?"), ""
  for _ = 1, number do
    content = next_line() or ""
  end
  return content
end

-- Text that was pasted from a web page would otherwise parse, with another meaning.
---@param node perigee.YamlNode
local function check_plain(node)
  if node.text:find("^" .. NO_BREAK_SPACE) or node.text:find("[:-]" .. NO_BREAK_SPACE) then
    fail(node.line, "a no-break space is not a space in YAML; retype it")
  elseif node.text:find("^\226\128[\152\156\158].*\226\128[\153\156\157]$") then
    fail(node.line, "curly quotes are not quotes in YAML; retype them")
  end
end

---@param source string
---@param event perigee.core.YamlEvent
local function fail_on_syntax(source, event)
  local problem = event.problem --[[@as string]]
  if event.offset then
    local _, line_ends = source:sub(1, event.offset):gsub("\n", "")
    fail(line_ends + 1, problem .. "; save the file as plain text in UTF-8")
  end
  local previous, content = line_at(source, event.line - 1), line_at(source, event.line)
  if content:find("^[ -]*\t") and problem:find("^found .*character") then
    fail(event.line, "a tab cannot indent YAML; use spaces")
  elseif content:find("^```") then
    fail(event.line, "this is a Markdown code fence; remove it")
  elseif previous:find(NO_BREAK_SPACE) or content:find(NO_BREAK_SPACE) then
    local line = content:find(NO_BREAK_SPACE) and event.line or event.line - 1
    problem = ("%s; line %d has a no-break space"):format(problem, line)
  end
  if event.context then
    local since = event.context_line ~= event.line and " from line " .. event.context_line or ""
    problem = ("%s (%s%s)"):format(problem, event.context, since)
  end
  fail(event.line, problem)
end

-- The root of the only document that is not empty. Raises as `M.fail` does.
---@param source string
---@return perigee.YamlNode?
function M.compose(source)
  local reader, anchors = core.reader(source), {}

  ---@param depth integer
  ---@return perigee.YamlNode? node nil at the end of the parent
  local function read_node(depth)
    local node = reader:next() --[[@as perigee.YamlNode]]
    if node.kind == "error" then
      fail_on_syntax(source, node)
    elseif node.kind == "end" or node.kind == "stream_end" then
      return nil
    elseif node.kind == "alias" then
      node.target = anchors[node.anchor]
      if not node.target then
        fail(
          node.line,
          'this alias has no finished anchor before it; quote text that begins with "*"'
        )
      end
      return node
    elseif depth > MAX_DEPTH then
      fail(node.line, ("nested more than %d levels deep"):format(MAX_DEPTH))
    elseif node.plain then
      check_plain(node)
    elseif node.kind ~= "scalar" then
      node.children = {}
      for child in read_node, depth + 1 do
        table.insert(node.children, child)
      end
    end
    if node.anchor then
      anchors[node.anchor] = node
    end
    return node
  end

  local root
  -- The stream and its documents lie above the first level.
  for _, document in ipairs(assert(read_node(-1)).children) do
    local node = document.children[1]
    if not (node.plain and NULLS[node.text]) then
      if root then
        fail(document.line, "a second document begins here; the file must hold only one")
      end
      root = node
    end
  end
  return root
end

return M
