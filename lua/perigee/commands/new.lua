-- `perigee new NAME [DIR]`: writes a policy, its spec, and what editors and busted need for them.
local parser = require("perigee.options.parser")
local system = require("perigee.core.system")
local text = require("perigee.util.text")

local M = {}

---@type perigee.Command
local COMMAND = {
  name = "perigee new",
  summary = "Writes a commented routing policy and its busted spec.",
  positionals = {
    { name = "name", help = "the policy's name, for --routing-logic" },
    {
      name = "dir",
      optional = true,
      default = ".",
      default_help = "the current one",
      help = "the script directory",
    },
  },
}

---@param path string
---@return boolean
local function exists(path)
  local file = io.open(path)
  return file ~= nil and file:close() == true
end

-- Through a hidden file, so that a router which watches the directory never sees half of it.
---@param path string
---@param content string
---@return string? problem
local function write(path, content)
  for slash in path:gmatch(".()/") do
    local made, cause = system.make_directory(path:sub(1, slash - 1))
    if not made then
      return ("cannot make %s: %s"):format(path:sub(1, slash - 1), cause)
    end
  end
  local draft = path:gsub("[^/]*$", ".%0.new", 1)
  local problem = text.write_file(draft, content) or select(2, os.rename(draft, path))
  os.remove(draft)
  return problem and ("cannot write %s: %s"):format(path, problem:match("[^:]*$"):sub(2))
end

-- How to run this program from another directory.
---@return string
local function own_command()
  for folder in (os.getenv("PATH") or ""):gmatch("[^:]+") do
    if folder:sub(1, 1) == "/" and exists(folder .. "/perigee") then
      return "perigee"
    end
  end
  return system.executable()
end

---@param name string
---@param directory string
---@return string? problem
local function create(name, directory)
  local templates, types =
    system.bundled_files("lua/templates/"), system.bundled_files("lua/types/")
  local values = { NAME = name, PERIGEE = ("%q"):format(own_command()) }
  local plan = {
    -- The annotations are ours, and follow this version. The rest becomes the user's.
    { ".perigee/perigee.lua", types["perigee.lua"], "replace" },
    { ".perigee/testing.lua", types["testing.lua"], "replace" },
    { ".luarc.json", templates["luarc.json.in"], "keep" },
    { ".busted", templates["busted.in"], "keep" },
    { name .. "_spec.lua", templates["policy_spec.lua.in"], "refuse" },
    { name .. ".lua", templates["policy.lua.in"], "refuse" },
  }
  for i = #plan, 1, -1 do
    if plan[i][3] == "refuse" and exists(directory .. "/" .. plan[i][1]) then
      return ("%s/%s exists already"):format(directory, plan[i][1])
    end
  end
  for _, file in ipairs(plan) do
    local path = directory .. "/" .. file[1]
    local problem = not (file[3] == "keep" and exists(path))
      and write(path, (file[2]:gsub("@(%u+)@", values)))
    if problem then
      return problem
    end
  end
end

---@param args string[]
---@return integer status
function M.main(args)
  local given, message, status = parser.parse(COMMAND, args)
  if not given then
    return parser.report(message, status)
  end
  local name, directory = given.name:gsub("%.lua$", ""), given.dir:gsub("(.)/+$", "%1")
  local problem
  if not name:find("^[%w_][%w_-]*$") or name:find("_spec$") then
    problem = text.quote(name)
      .. " cannot be a name: use letters, digits, _ and -, with no _spec at the end"
  else
    problem = create(name, directory ~= "" and directory or ".")
  end
  if problem then
    return parser.report(select(2, parser.invalid(COMMAND, problem)))
  end
  local advice = [[
Wrote DIR/NAME.lua and DIR/NAME_spec.lua.
  Test it:  perigee test DIR
  Run it:   perigee --static-backends URL,URL --script-dir DIR --routing-logic NAME
]]
  io.stdout:write((advice:gsub("%u+", { DIR = directory, NAME = name })))
  return 0
end

return M
