-- Connects the core's HTTP server to the simulated engine, on the calling thread.
local answer = require("perigee.exchange.answer")
local core_exchange = require("perigee.core.exchange")
local core_request = require("perigee.core.request")
local core_server = require("perigee.core.server")
local jobs = require("perigee.engine.jobs")
local json = require("perigee.core.json")
local options = require("perigee.options")
local router = require("perigee.exchange.router")
local routes = require("perigee.engine.routes")
local shelves = require("perigee.engine.handoff.shelf")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")

local M = {}

---@class perigee.engine.State: perigee.State
---@field driver perigee.engine.Driver
---@field shelf perigee.engine.Shelf
---@field jobs perigee.engine.Job[]
---@field progress perigee.core.Signal

local ERROR_TYPES =
  { [404] = "NotFoundError", [500] = "InternalServerError", [503] = "ServiceUnavailableError" }

---@param status integer
---@param message string
---@param param? string
---@return string
local function error_body(status, message, param)
  local kind = ERROR_TYPES[status] or "BadRequestError"
  return json.encode({
    error = { message = message, type = kind, param = param or json.null, code = status },
  })
end

local DIALECT = {
  error_body = function(status, _, message)
    return error_body(status, message)
  end,
}

-- Every head passes through here, so none can lack the label.
local HOST = { request = core_request, exchange = tables.copy(core_exchange) }
function HOST.exchange.set_head(s, status, headers)
  local labelled = tables.copy(headers or {})
  labelled["x-perigee-simulated"] = "true"
  core_exchange.set_head(s, status, labelled)
end

---@param problem perigee.engine.Refusal|string
---@return perigee.engine.Refusal|string
local function with_traceback(problem)
  return type(problem) == "string" and debug.traceback(problem, 2) or problem
end

---@param driver perigee.engine.Driver
---@param shelf perigee.engine.Shelf
local function dispatch(driver, shelf)
  local s = { host = HOST, dialect = DIALECT, driver = driver, jobs = {}, progress = task.signal() }
  s.shelf = shelf
  local method, path, _, job = core_request.begin(s)
  s.method, s.path, s[1] = method, path, job
  local ok, problem = xpcall(router.route, with_traceback, routes, s)
  if type(problem) == "table" then
    answer.send(s, problem.status, error_body(problem.status, problem.message, problem.param))
  elseif not ok then
    error(problem, 0)
  end
end

---@param s perigee.State
---@param why string
local function abandon(s, why)
  jobs.abort(s --[[@as perigee.engine.State]])
  local message = "The simulated engine failed; see its log."
  answer.fail(s, { outcome = "failed", status = 500, code = why, message = message })
end

---@param driver perigee.engine.Driver
---@param socket integer a listening one
function M.start(driver, socket)
  local shelf = shelves.new()
  core_server.configure(options.defaults())
  core_server.set_handlers(function()
    dispatch(driver, shelf)
  end, abandon)
  core_server.accept(socket)
end

return M
