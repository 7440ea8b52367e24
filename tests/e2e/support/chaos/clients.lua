-- The kinds of client. Each is a function of the run and its own dice.
local Fleet = require("support.chaos.fleet")
local Response = require("support.response")
local e2e = require("support")
local http = require("support.http")
local questions = require("support.chaos.questions")
local verdict = require("support.chaos.verdict")

local M = {}

local SHOWN_BYTES = 3000

-- The run's own deadline finds a hang.
local function connect(run)
  local connection = run.router:connect()
  connection.timeout = math.huge
  return connection
end

local function explain(question, response, check, ...)
  local ok, result = pcall(check, ...)
  if ok then
    return result
  end
  error(
    ("%s\n%s: %s\nbreaks: %s\nright: %s\ngot: %s%s"):format(
      type(result) == "table" and result.message or result,
      question.id,
      http.encode(question.body):sub(-SHOWN_BYTES),
      http.encode(question.plan and question.plan.breaks or "none"),
      http.encode(question.right):sub(1, SHOWN_BYTES),
      response and response.head or "nothing",
      response and response.received:tostring():sub(-SHOWN_BYTES) or ""
    ),
    0
  )
end

local function judge(run, question, response, may_be_cut)
  response = response and response:drain()
  local outcome = explain(question, response, verdict.judge, question, response, may_be_cut)
  run.tally:outcome(outcome)
  for i = 1, question.plan and question.plan.fired or 0 do
    run.tally:add("break: " .. question.plan.breaks[i][1])
  end
  return outcome
end

-- Sends the question on a connection of its own, and returns the verdict.
function M.ask(run, question)
  local connection = connect(run)
  connection:send(questions.bytes(question))
  local outcome = judge(run, question, Response.read(connection))
  connection:close()
  return outcome
end

-- Sends `count` requests at once, calls `event` when the first has its head, and judges them all.
function M.crowd(run, dice, count, event)
  local open = {}
  for i = 1, count do
    open[i] = { question = questions.plain(run, dice, "simulated") }
  end
  e2e.parallel(count, function(i)
    open[i].connection = connect(run)
  end, math.huge)
  for _, stream in ipairs(open) do
    stream.connection:send(questions.bytes(stream.question))
  end
  open[1].response = Response.read(open[1].connection)
  event()
  for _, stream in ipairs(open) do
    judge(run, stream.question, stream.response or Response.read(stream.connection))
    stream.connection:close()
  end
end

local function leave(connection, dice)
  local how = dice:pick({ "close", "reset", "shutdown" })
  connection[how](connection)
  if how == "shutdown" then
    connection:wait_closed(math.huge)
    connection:close()
  end
end

M.KINDS = {}

function M.KINDS.reads(run, dice)
  M.ask(run, questions.any(run, dice))
end

function M.KINDS.keeps_alive(run, dice)
  local asked = { questions.any(run, dice), questions.any(run, dice), questions.any(run, dice) }
  local connection = connect(run)
  for _, question in ipairs(asked) do
    connection:send(questions.bytes(question))
    if judge(run, question, Response.read(connection)) ~= "right" then
      break
    end
  end
  connection:close()
end

function M.KINDS.pipelines(run, dice)
  local first, second = questions.any(run, dice), questions.any(run, dice)
  local connection = connect(run)
  connection:send(questions.bytes(first) .. questions.bytes(second))
  judge(run, first, Response.read(connection))
  judge(run, second, Response.read(connection))
  connection:close()
end

-- More than the engines have room for.
function M.KINDS.crowds(run, dice)
  M.crowd(run, dice, 20, function() end)
end

function M.KINDS.crawls(run, dice)
  local question = questions.any(run, dice)
  local connection, bytes = connect(run), questions.bytes(question)
  connection:trickle(bytes, math.ceil(#bytes / (5 + dice.roll(40))))
  connection:pause()
  e2e.sleep(dice:between(0, 0.5))
  connection:resume()
  judge(run, question, Response.read(connection))
  connection:close()
end

-- Its engine is paused and let go, time and again.
function M.KINDS.sips_a_flood(run, dice)
  local question = questions.plain(run, dice, "flood")
  local connection = connect(run)
  connection:send(questions.bytes(question))
  local response = Response.read(connection)
  while response and response.status == 200 and response:next_event() do
    if #response.events % 40 == 1 and not connection.ended then
      connection:pause()
      e2e.sleep(dice:between(0, 0.3))
      connection:resume()
    end
  end
  judge(run, question, response, true)
  connection:close()
end

function M.KINDS.aborts_its_request(run, dice)
  local bytes = questions.bytes(questions.any(run, dice))
  local connection = connect(run)
  connection:send(bytes:sub(1, dice.roll(#bytes - 1)))
  e2e.sleep(dice:between(0, 0.02))
  leave(connection, dice)
end

function M.KINDS.aborts_its_wait(run, dice)
  local bytes = questions.bytes(questions.any(run, dice))
  local connection = connect(run)
  connection:send(bytes)
  if dice:one_in(2) then
    e2e.sleep(dice:between(0, 0.05))
  end
  leave(connection, dice)
end

function M.KINDS.aborts_its_answer(run, dice)
  local question = questions.any(run, dice)
  local connection = connect(run)
  connection:send(questions.bytes(question))
  local response = Response.read(connection)
  if response and response.status == 200 and question.body.stream then
    for _ = 1, dice.roll(12) do
      response:next_event()
    end
    explain(question, response, verdict.check_start, question, response.events)
  end
  leave(connection, dice)
end

-- It stays connected through the quiet point, so only the router can have ended its request.
function M.KINDS.never_reads(run, dice)
  local question = questions.plain(run, dice, "flood")
  local connection = connect(run)
  connection:pause()
  connection:send(questions.bytes(question))
  table.insert(run.after_quiet, function()
    connection:resume()
    if judge(run, question, Response.read(connection), true) == "error: cut off" then
      run.tally:add("router: dropped a client that never reads")
    end
    connection:close()
  end)
end

function M.KINDS.never_finishes(run, dice)
  local bytes = questions.bytes(questions.any(run, dice))
  local connection = connect(run)
  connection:send(bytes:sub(1, dice.roll(#bytes - 1)))
  local response = Response.read(connection)
  assert(not response or response.status == 408, "half a request was answered")
  connection:close()
end

function M.KINDS.sends_garbage(run, dice)
  local body = '{"model":"' .. dice:pick(Fleet.MODELS) .. '","prompt":\1' .. dice:bytes(60)
  local connection = connect(run)
  connection:send(dice:one_in(2) and body or e2e.request_bytes("POST", "/v1/completions", body))
  local response = Response.read(connection)
  assert(not response or response.status == 400 or response.status == 408, "garbage was taken")
  connection:close()
end

local PAGES = { "/metrics", "/metrics/engines", "/v1/models", "/health", "/engines" }
local ADMIN_PAGES = { "/admin/backends", "/admin/requests", "/admin/traffic", "/admin/scripts" }

-- Prometheus and the dashboard, which may leave too.
function M.KINDS.watches(run, dice)
  local is_admin = dice:one_in(2)
  local path = dice:pick(is_admin and ADMIN_PAGES or PAGES)
  local connection = is_admin and run.router.admin:connect() or connect(run)
  connection:begin("GET", path)
  local response = Response.read(connection)
  if response and not dice:one_in(4) then
    assert(response:drain().status == 200 or response.status == 408, path .. ": " .. response.body)
  end
  leave(connection, dice)
end

-- How many of each are among some hundred clients.
M.SHARES = {
  reads = 50,
  keeps_alive = 6,
  pipelines = 5,
  crowds = 1,
  crawls = 6,
  sips_a_flood = 1,
  aborts_its_request = 4,
  aborts_its_wait = 8,
  aborts_its_answer = 10,
  never_reads = 1,
  never_finishes = 2,
  sends_garbage = 2,
  watches = 5,
}

return M
