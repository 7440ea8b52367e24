-- A shadow policy: it decides beside the live one, and only the comparison comes of that.
--
-- It runs in a version of its own (shadow.services), on a copy of the request (shadow.request) and
-- on stand-ins for the backends (shadow.backends). It never waits.
local backends = require("perigee.shadow.backends")
local hooks = require("perigee.exchange.hooks")
local log = require("perigee.util.log")
local members = require("perigee.fleet.member")
local requests = require("perigee.shadow.request")
local routing = require("perigee.dispatch.routing")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")

local M = {}

-- After a call that took this share of --script-timeout-ms, it rests for so many times as long.
local SLOW_SHARE, REST_FACTOR = 0.5, 100
-- Of --script-memory-mb. The rest is left to the live scripts, which share the Lua state.
local MEMORY_SHARE = 0.75

---@class perigee.Shadow
---@field name string
---@field policy? perigee.LoadedScript nil once it has been unloaded
---@field counts? table<string, perigee.core.Series> by result, once a router has committed it
---@field private settings perigee.Settings
---@field private rests_until number
---@field private has_failed boolean in this call
local Shadow = {}
Shadow.__index = Shadow

---@param policy perigee.LoadedScript of a version that is the shadow's alone
---@return perigee.Shadow
function M.new(policy)
  local version = policy.version
  local shadow = { name = policy.name, policy = policy, settings = version.settings }
  shadow.rests_until, shadow.has_failed = 0, false
  function version.on_problem(message)
    shadow.has_failed = true
    log.seldom("shadow", "warning", "shadow: " .. message)
  end
  return setmetatable(shadow, Shadow)
end

-- As Version:commit, but its metrics go nowhere.
function Shadow:commit()
  local version = assert(self.policy).version
  local writes, nowhere = version.staged.writes, { write = function() end }
  version.staged = nil
  for _, declared in pairs(version.metrics) do
    declared.metric = nowhere --[[@as perigee.LiveMetric]]
  end
  for _, write in ipairs(writes) do
    write()
  end
end

---@param copy perigee.State
---@param policy perigee.LoadedScript
---@param views perigee.Backend[] the live ones
---@return string? choice nil if it failed
local function ask(copy, policy, views)
  local offered = backends.stand_ins(views)
  hooks.adopt(copy, policy)
  if copy.answered or copy.pinned then
    return copy.answered and "respond" or copy.pinned
  end
  policy = copy.chosen_policy or policy
  local ok, choice, reason = hooks.call(copy, policy, "route", offered)
  if getmetatable(choice) == routing.Hold then
    choice = choice.otherwise or choice
  end
  local member = members.of[choice]
  if copy.answered then
    return "respond"
  elseif member and tables.index_of(views, backends.original_of(member)) then
    return member.url
  elseif getmetatable(choice) == routing.Hold then
    return "hold"
  elseif choice == nil and type(reason) == "string" then
    return "refuse"
  elseif ok then
    local problem = "did not return one of `backends`, req:hold{} or nil, reason[, status]"
    hooks.blame(copy, policy, "route", problem)
  end
end

---@param s perigee.State
---@param policy perigee.LoadedScript
---@param views perigee.Backend[]
---@return string? choice
---@return number seconds
local function ask_on_copy(s, policy, views)
  local copy, began = requests.open(s, policy.version), system.monotonic()
  local choice = ask(copy, policy, views)
  requests.close(copy)
  return choice, system.monotonic() - began
end

---@private
function Shadow:keep_within_memory()
  local most = self.settings.script_memory_mb * 1024 * MEMORY_SHARE
  if collectgarbage("count") > most then
    collectgarbage()
    if collectgarbage("count") > most then
      self.policy = nil
      collectgarbage()
      local message = "shadow: %s is off on this worker until the next reload, since scripts are "
        .. "close to --script-memory-mb"
      system.log("warning", message:format(self.name))
    end
  end
end

-- Call just before the live policy.
---@param s perigee.State
---@param views perigee.Backend[]
---@return string? choice a URL, hold, refuse, respond, error or skipped; nil if it has no say
function Shadow:decide(s, views)
  if s.is_shadowed or s.pinned or s.script then
    return nil
  elseif not self.policy or system.monotonic() < self.rests_until then
    return "skipped"
  end
  self.has_failed = false
  local choice, took = ask_on_copy(s, self.policy, views)
  if took * 1000 > self.settings.script_timeout_ms * SLOW_SHARE then
    self.rests_until = system.monotonic() + took * REST_FACTOR
    local message = "shadow: %s took %.0f ms, so this worker leaves it out for %.1f s"
    log.seldom("slow shadow", "warning", message:format(self.name, took * 1000, took * REST_FACTOR))
  end
  self:keep_within_memory()
  return not self.has_failed and choice or "error"
end

-- Call with what the live policy did. If that holds the request, both are asked again later.
---@param s perigee.State
---@param choice string from `decide`
---@param member? perigee.Member
---@param otherwise? perigee.Failure|perigee.Hold
function Shadow:compare(s, choice, member, otherwise)
  if getmetatable(otherwise) == routing.Hold then
    return
  end
  s.is_shadowed = true
  local live = s.answered and "respond" or member and member.url or "refuse"
  local result = (choice == "error" or choice == "skipped") and choice
    or choice == live and "agreed"
    or "differed"
  if self.counts then
    self.counts[result]:add(1)
  end
  s.host.record.note(s, "shadow_policy", self.name)
  s.host.record.note(s, "shadow_result", result)
  if result ~= choice then
    s.host.record.note(s, "shadow_choice", choice)
  end
end

return M
