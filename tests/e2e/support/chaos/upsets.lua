-- What is done to the engines and to the router. An upset is a function of the run and its dice,
-- and has undone itself when it returns. Those of a lane come one at a time, and lanes overlap.
local Fleet = require("support.chaos.fleet")
local e2e = require("support")
local health = require("support.health")
local scripts = require("support.chaos.scripts")

local function linger(dice, most)
  e2e.sleep(dice:between(0.05, most))
end

local processes = {}

function processes.killed(run, dice)
  local member = dice:pick(run.fleet.simulated)
  member.server:kill()
  linger(dice, 0.7)
  Fleet.restart(member)
end

-- For long enough that streams time out, checks fail, and waiting requests are sent elsewhere.
function processes.frozen(run, dice)
  local process = dice:pick(run.fleet.simulated).server
  process:signal("sigstop")
  e2e.sleep(dice:between(1, 2.2))
  process:signal("sigcont")
end

local mocks = {}

function mocks.refusing(run, dice)
  local mock = dice:pick(run.fleet.strict).server
  mock:stop()
  linger(dice, 1)
  mock:start()
end

function mocks.dropping_connections(run, dice)
  dice:pick(run.fleet.strict).server:drop_connections()
end

function mocks.garbling_probes(run, dice)
  local member = dice:pick(run.fleet.strict)
  local probes = #member.server.probes
  Fleet.garble_probes(member, dice:fork())
  e2e.wait("probes", function()
    return #member.server.probes > probes + 3 or not member.is_listed
  end)
  Fleet.garble_probes(member, nil)
end

local function stamp_served(run)
  local response = run.router:chat({ model = "simulated" }, { ["x-stamp"] = "1" })
  return response.status == 200 and response.json.stamp
end

local function wait_for_stamp(run)
  e2e.wait("version " .. run.stamp .. " of the script", function()
    return stamp_served(run) == run.stamp or e2e.sleep(0.02)
  end)
end

local function save_good_script(run, dice)
  run.stamp = run.stamp + 1
  run.scripts:save("changing.lua", scripts.good(run.stamp, dice:pick(scripts.HABITS)))
end

local files = {}

function files.good_script(run, dice)
  save_good_script(run, dice)
  if dice:one_in(3) then
    run.router:signal("sighup")
  elseif dice:one_in(2) then
    run.router.admin:post("/admin/reload", "")
  end
  wait_for_stamp(run)
end

for name, text in pairs(scripts.UNLOADABLE) do
  files[name] = function(run, dice)
    run.scripts:save("changing.lua", text)
    e2e.eventually(function()
      assert(run.router.admin:post("/admin/reload", "").status == 422, "a bad script was loaded")
    end)
    wait_for_stamp(run)
    files.good_script(run, dice)
  end
end

function files.rolled_back_script(run, dice)
  local mark = run.router:log_mark()
  run.scripts:save("changing.lua", scripts.RAISING)
  e2e.wait("a rollback", function()
    -- These requests hasten it.
    return run.router:log_lines("rolled back", mark)[1] or stamp_served(run) and e2e.sleep(0.02)
  end)
  wait_for_stamp(run)
  files.good_script(run, dice)
end

function files.backend_unlisted(run, dice)
  local member = dice:pick(dice:one_in(2) and run.fleet.simulated or run.fleet.strict)
  member.is_listed = false
  run:configure()
  linger(dice, 0.3)
  member.is_listed = true
  run:configure()
end

function files.shadow_changed(run, dice)
  run.shadow = dice:pick({ "least_loaded", "roundrobin", "prefixaware" })
  run:configure()
end

function files.bad_config(run, dice)
  local mark = run.router:log_mark()
  -- Each is a new text, since the router may not have seen the good file after the last.
  local text = dice:pick({ '{"backends":[%d', '{"no_such_key":%d}' }):format(mark)
  run.config:save("dynamic.json", text)
  run.router:wait_for_log("dynamic.json:", mark)
  run:configure()
end

local admin = {}

function admin.backend_added(run, dice)
  run:add_spare()
  linger(dice, 1)
  run:remove_spare()
end

-- The dynamic file may take the backend away meanwhile, so no status is wrong.
for name, action in pairs({ drained = "drain", evacuated = "evacuate" }) do
  admin[name] = function(run, dice)
    local member = dice:pick(run.fleet.simulated)
    health.ask(run.router, action, member)
    linger(dice, 0.5)
    health.ask(run.router, "restore", member)
  end
end

return { ["engine"] = processes, ["mock engine"] = mocks, ["reload"] = files, ["admin"] = admin }
