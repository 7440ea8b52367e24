-- The chaos run's checks must be able to fail. Most tests here spoil a real router with a script.
local Tally = require("support.chaos.tally")
local chaos = require("support.chaos")
local clients = require("support.chaos.clients")
local e2e = require("support")
local questions = require("support.chaos.questions")
local quiet = require("support.chaos.quiet")
local traffic = require("support.traffic")
local verdict = require("support.chaos.verdict")

local function fails_with(text, fn, ...)
  local ok, problem = pcall(fn, ...)
  assert.is_false(ok, "the check has passed")
  traffic.assert_contains(type(problem) == "table" and problem.message or problem, text)
end

local function spoilt(handlers, args)
  local script = ('local perigee, kept = require("perigee"), {}\nreturn { %s }'):format(handlers)
  return chaos.start({ seed = 1, scripts = { ["spoil.lua"] = script }, args = args })
end

local function streamed_question(run)
  while true do
    local question = questions.plain(run, run.dice, "vllm")
    if question.body.stream then
      question.headers["x-spoil"] = "1"
      return question
    end
  end
end

-- A stall of the machine can turn any request into a visible error.
local function ask_until_right(run)
  e2e.wait("a right answer", function()
    return clients.ask(run, streamed_question(run)) == "right"
  end)
end

local function calm_round(run)
  run:round(function()
    ask_until_right(run)
  end)
end

local function on_spoilt_request(code)
  return ('on_request = function(req) if req:header("x-spoil") then %s end end'):format(code)
end

describe("the chaos run fails", function()
  it("if a stream silently loses an event", function()
    local run = spoilt([[on_chunk = function(req)
      req.ctx.seen = (req.ctx.seen or 0) + 1
      return req.ctx.seen ~= 3
    end]])
    fails_with("a wrong answer", calm_round, run)
  end)

  it("if a request hangs", function()
    local run = spoilt(on_spoilt_request("perigee.sleep(50)"))
    run.patience.hang = 0.5
    fails_with("these hang: a client", run.round, run, function()
      run:begin("a client", ask_until_right)
    end)
  end)

  it("if a count stays above 0", function()
    local run = spoilt(on_spoilt_request('req:leg({ model = "anchor", detach = true })'))
    run.anchor.handler, run.patience.counts = e2e.stall, 0.5
    fails_with("detached_legs is", calm_round, run)
  end)

  it("if a descriptor is kept", function()
    local keep = 'kept[#kept + 1] = assert(io.open("/dev/null"))'
    local run = spoilt(on_spoilt_request(keep:rep(3, " ; ")), { "--script-trusted" })
    run.patience.descriptors = 0.5
    fails_with("descriptors beyond the first is", calm_round, run)
  end)

  it("if memory grows", function()
    local keep = 'kept[#kept + 1] = require("table.new")(1e7, 0)'
    local run = spoilt(on_spoilt_request(keep), { "--script-trusted" })
    calm_round(run)
    calm_round(run)
    fails_with("memory grew", quiet.check_memory, run.points)
  end)

  it("if it creeps up in a long run, but not if garbage comes and goes", function()
    local function check(...)
      local points = {}
      for i, mib in ipairs({ ... }) do
        points[i] = { answers = 1000 * i, lua = mib * traffic.MIB, resident = 0 }
      end
      quiet.check_memory(points)
    end
    check(10, 18, 12, 30, 30, 17)
    fails_with("grew from 13.0 to 22.0", check, 10, 13, 16, 19, 22, 25)
  end)

  it("if a script fails unseen", function()
    local run = spoilt('on_finish = function() error("unseen") end')
    fails_with("on_finish of spoil has failed", calm_round, run)
  end)

  it("if the router does not exit with 0, or a sanitizer has spoken", function()
    local run = spoilt(on_spoilt_request('print("WARNING: ThreadSanitizer: data race")'))
    fails_with("reported: ThreadSanitizer", calm_round, run)
    run.router:signal("sigkill")
    fails_with("ended with status 137", run.router.close, run.router)
  end)

  it("if a kind of fault never happened, or few answers were right", function()
    local tally = Tally.new({ "engine: killed", "engine: frozen" })
    tally:add("engine: frozen")
    tally:outcome("right")
    fails_with("these never happened: engine: killed", tally.check, tally)
    tally:add("engine: killed")
    tally:check()
    tally:outcome("error: 502")
    tally:outcome("error: 503")
    fails_with("only 1 of 3", tally.check, tally)
  end)
end)

describe("the chaos run's verdict", function()
  local function judge(handler, fields)
    local witness = e2e.mock()
    local question = { id = "q", right = verdict.said(witness:chat(fields)) }
    local response = e2e.mock({ handler = handler }):begin_chat(fields):response():drain()
    response.headers["x-request-id"] = response.headers["x-request-id"] or "q"
    return verdict.judge(question, response)
  end

  local function after_a_token(ending)
    return function(call)
      call:begin_stream()
      call:token("Hello")
      ending(call)
    end
  end

  it("takes the right answer, and an error event after its start", function()
    local function answer(call)
      call:answer()
    end
    assert.equal("right", judge(answer, { stream = true }))
    assert.equal("right", judge(answer, {}))
    local errs = after_a_token(function(call)
      call:event({ error = { code = "broken" } })
      call:end_stream()
    end)
    assert.equal("error: event broken", judge(errs, { stream = true }))
  end)

  for ending, problem in pairs({
    finish = "a wrong answer",
    end_stream = "a wrong answer",
    close = "cut with no error event",
  }) do
    it("refuses a stream that stops early with " .. ending, function()
      local handler = after_a_token(function(call)
        call[ending](call)
      end)
      fails_with(problem, judge, handler, { stream = true })
    end)
  end

  it("refuses other words, another request's answer, and a 400", function()
    fails_with("a wrong answer", judge, function(call)
      call:answer({ "Hello", " from ", "elsewhere" })
    end)
    fails_with("another request's answer", judge, function(call)
      call:reply(502, "{}", { ["X-Request-Id"] = "other" })
    end)
    fails_with("a good request was refused", judge, function(call)
      call:reply(400, "{}")
    end)
  end)
end)
