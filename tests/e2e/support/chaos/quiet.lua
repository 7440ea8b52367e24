-- What must hold at a quiet point, when no request is open.
local e2e = require("support")
local samples = require("support.samples")

local M = {}

local MIB = 2 ^ 20
local TOTALS = { "queued", "detached_legs", "buffered_bytes", "ledger_bytes" }
local LOADS = { "inflight", "in_prefill", "in_decode", "pending_tokens", "active_tokens" }

-- What the collectors and the allocator may hold at one quiet point and not at another. It is far
-- more while code is still being compiled, and caches and heaps have not reached their sizes.
local SLACK, COLD_SLACK, WARM_ANSWERS = 6 * MIB, 48 * MIB, 2000

local function wait_for_zeroes(patience, read)
  e2e.eventually(function()
    local left = {}
    read(function(name, value)
      left[#left + 1] = value ~= 0 and ("%s is %s"):format(name, value) or nil
    end)
    assert(not left[1], "not back to 0: " .. table.concat(left, ", "))
  end, patience)
end

function M.check_counts(run)
  local router = run.router
  wait_for_zeroes(run.patience.counts, function(count)
    local state = router.admin:get("/admin/backends").json
    for _, name in ipairs(TOTALS) do
      count(name, state[name])
    end
    for _, backend in ipairs(state.backends) do
      for _, name in ipairs(LOADS) do
        count(name .. " of " .. backend.url, backend[name])
      end
    end
    local counted = router:chat({ model = "simulated" }, { ["x-count"] = "1" }).json
    count("on_request less on_finish", counted.open)
    -- One is the scrape's own.
    count("client connections", samples.scrape(router):sum("perigee_client_connections") - 1)
    for _, member in ipairs(run.fleet.members) do
      if member.model == "simulated" then
        local page = samples.scrape(member.server)
        local open = page:sum("vllm:num_requests_running") + page:sum("vllm:num_requests_waiting")
        count("requests in the engine " .. member.url, open)
      end
    end
  end)
end

-- A policy's error is not the client's, and a plugin's looks like that of the script which is meant
-- to raise.
function M.check_scripts(router)
  for _, errors in ipairs(samples.scrape(router):find("perigee_script_errors_total")) do
    local script, handler = errors.labels.script, errors.labels.handler
    local is_meant = script == "changing" and handler == "on_request"
    assert(is_meant or errors.value == 0, ("%s of %s has failed"):format(handler, script))
  end
end

-- Probes and readings of /proc hold one for a moment.
function M.fewest_descriptors(router)
  local fewest = math.huge
  for _ = 1, 5 do
    e2e.sleep(0.02)
    fewest = math.min(fewest, router:descriptors())
  end
  return fewest
end

-- With the round's engines gone, the router holds what it held before it had any. Returns how many.
function M.check_descriptors(run)
  local held
  wait_for_zeroes(run.patience.descriptors, function(count)
    held = M.fewest_descriptors(run.router)
    count("descriptors beyond the first", math.max(held - run.descriptors, 0))
    count("backend connections", samples.scrape(run.router):sum("perigee_backend_connections"))
  end)
  return held
end

function M.measure(router)
  local page = samples.scrape(router)
  return {
    resident = router:rss(),
    lua = page:sum("perigee_lua_memory_bytes"),
    cpu = page:sum("process_cpu_seconds_total"),
  }
end

local function extreme(choose, points, name, first, last)
  local value = points[first][name]
  for i = first, last do
    value = choose(value, points[i][name])
  end
  return value
end

-- Garbage comes and goes, but a leak lifts even the lowest of the last points above the highest of
-- the first.
function M.check_memory(points)
  local third = math.ceil(#points / 3)
  local slack = points[third].answers >= WARM_ANSWERS and SLACK or COLD_SLACK
  for _, name in ipairs({ "lua", not e2e.sanitized and "resident" or nil }) do
    local early = extreme(math.max, points, name, 1, third)
    local late = extreme(math.min, points, name, #points - third + 1, #points)
    local growth = ("%s memory grew from %.1f to %.1f MiB"):format(name, early / MIB, late / MIB)
    assert(late <= early + slack, growth)
  end
end

return M
