-- Compiles a version's files, each with globals and a `require` of its own.
local api = require("perigee.api")
local cjson = require("cjson")
local sandbox = require("perigee.sandbox")
local system = require("perigee.core.system")
local text = require("perigee.util.text")
local typography = require("perigee.scripts.typography")

local M = {}

local LOADING = {}
-- The bundled plugins' own lib/, for what the user's lacks.
local BUNDLED_FOLDER = "lua/plugins/"
local BUNDLED = system.bundled_files(BUNDLED_FOLDER)

---@param version perigee.Version
---@param name string
---@param trusted boolean
---@return any
local function require_module(version, name, trusted)
  if name == "cjson" then
    return cjson.new()
  elseif name == "bit" then
    return sandbox.globals(false).bit
  end
  local stem = "lib/" .. name:gsub("^lib[./]", ""):gsub("%.", "/")
  local file = version.files[stem .. ".lua"] and stem .. ".lua" or stem .. "/init.lua"
  local source, is_bundled = version.files[file], false
  if not source and BUNDLED[stem .. ".lua"] then
    file, source, is_bundled = BUNDLED_FOLDER .. stem .. ".lua", BUNDLED[stem .. ".lua"], true
  elseif not source then
    if trusted then
      return require(name)
    end
    error(("module %s not found: there is no %s.lua"):format(text.quote(name), stem), 0)
  end

  local loaded = version.modules
  if loaded[file] == LOADING then
    error(file .. " requires itself", 0)
  elseif loaded[file] == nil then
    local chunk, problem = M.compile(version, file, source, is_bundled)
    if not chunk then
      error(problem, 0)
    end
    loaded[file] = LOADING
    -- Through gsub, a C call, so that the file cannot wait while others find it half loaded.
    local ok, failure = pcall(string.gsub, "x", "x", function()
      local module = chunk(name)
      loaded[file] = module == nil or module
    end)
    if not ok then
      loaded[file] = nil
      error(failure, 0)
    end
  end
  return loaded[file]
end

---@param version perigee.Version
---@param file string
---@param source string as it was saved
---@param bundled boolean
---@return function? chunk
---@return string? problem with the file and the line
function M.compile(version, file, source, bundled)
  local trusted = version.settings.script_trusted
  local globals, perigee = sandbox.globals(trusted), api.new(version, file)
  globals.print = perigee.log.info
  function globals.require(name)
    if type(name) ~= "string" then
      error("require takes a module's name", 0)
    end
    return name == "perigee" and perigee or require_module(version, name, trusted)
  end

  local code, slip = typography.mend(text.clean(source))
  if not code then
    return nil, file .. ":" .. slip
  end
  -- The budget stops only functions whose chunk name begins with "@".
  local chunk, problem = load(code, (bundled and "=" or "@") .. file, "t", globals)
  if not chunk then
    ---@cast problem string
    problem = code:find("^\27") and "this is bytecode or a terminal's output, not Lua source"
      or problem
    return nil, problem:find(":%d+: ") and problem or file .. ": " .. problem
  end
  if not (bundled or trusted) then
    -- Compiled code never looks at the hook that stops a runaway script.
    jit.off(chunk, true)
  end
  return chunk
end

return M
