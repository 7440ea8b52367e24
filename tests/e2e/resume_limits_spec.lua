-- Where a stream cannot go on correctly it ends in an error; and what an operator can change.
local e2e = require("support")
local fleets = require("support.strict.fleet")
local scripted = require("support.scripted")
local traffic = require("support.traffic")
local transcript = require("support.strict.transcript")

local chat, completion, TOOLS = fleets.chat, fleets.completion, fleets.TOOLS
local LONG = "a long"
local VLLMS, RESET = { "vllm", "vllm" }, { "reset", 6 }

describe("a broken stream is refused, and counted,", function()
  local fleet
  setup(function()
    fleet = fleets.start(VLLMS)
  end)

  local NAMED_TOOL = { type = "function", ["function"] = { name = "lookup" } }
  local JSON = { response_format = { type = "json_object" } }
  for _, case in ipairs({
    { "grammar", "a response format", chat(LONG, JSON) },
    { "grammar", "a completion's", completion(LONG, JSON) },
    { "grammar", "structured outputs", chat(LONG, { structured_outputs = { regex = ".*" } }) },
    { "grammar", "a guided regex", chat(LONG, { guided_regex = ".*" }) },
    { "grammar", "a required call", chat(LONG, { tools = TOOLS, tool_choice = "required" }) },
    { "grammar", "a named tool", chat(LONG, { tools = TOOLS, tool_choice = NAMED_TOOL }) },
    { "several_choices", "n = 2", chat(LONG, { n = 2 }) },
    { "several_choices", "beam search", chat(LONG, { use_beam_search = true }) },
    {
      "several_choices",
      "two prompts",
      completion("", { prompt = { "a long", "<|assistant|>" } }),
    },
    { "unsupported", "an echoed prompt", completion(LONG, { echo = true }) },
    { "unsupported", "embeddings", completion(LONG, { prompt_embeds = "AAAA" }) },
    {
      "reasoning",
      "an image, within reasoning",
      chat({ fleets.IMAGE, { type = "text", text = "a think" } }),
    },
    {
      "held_text",
      "logprobs, tools and a stop string",
      chat(LONG, { tools = TOOLS, stop = "!!", logprobs = true }),
    },
  }) do
    it(("as %s with %s"):format(case[1], case[2]), function()
      assert.equal(1, #fleet:refuses(case[1], case[3], RESET))
    end)
  end

  it("as tool_call once a call has begun", function()
    local body = chat("a call", { tools = TOOLS, return_token_ids = true })
    local within = #fleet:unbroken(body).ids - 2
    assert.equal(1, #fleet:refuses("tool_call", body, { "reset", within }))
  end)

  it("but not for a response format of text, or before any output", function()
    assert.equal(2, #fleet:survives(chat(LONG, { response_format = { type = "text" } }), RESET))
    assert.equal(2, #fleet:survives(chat(LONG, { guided_regex = ".*" }), { "reset", 1 }))
  end)

  it("with the engine's own error, and no [DONE] after it", function()
    local before = fleet:count("resumes_refused", "several_choices")
    local said = transcript.of((fleet:send(chat(LONG, { n = 2 }), { "error", 6 })))
    assert.same({ "EngineCore died" }, { said.error.message, said.done })
    assert.equal(before + 1, fleet:count("resumes_refused", "several_choices"))
  end)
end)

describe("a broken stream is also refused", function()
  it("from an unknown engine, whose request has nothing added", function()
    local body = chat(LONG, { stream_options = false, stop = "!" })
    local calls = fleets.start({ "unknown", "unknown" }):refuses("engine", body, RESET)
    assert.same({ 1, body }, { #calls, calls[1].json })
  end)

  it("within SGLang's reasoning", function()
    fleets.start({ "sglang", "sglang" }):refuses("reasoning", chat("a think"), { "reset", 2 })
  end)

  it("within reasoning if no end marker is known, or if it never comes", function()
    local fleet = fleets.start(VLLMS, { args = { "--set=recompute.reasoning_end=" } })
    fleet:refuses("reasoning", chat("a think"), RESET)
    fleet =
      fleets.start(VLLMS, { args = { '--set=recompute.model_reasoning_end={"m":"[/THINK]"}' } })
    fleet:refuses("no_reasoning_end", chat("a think"), RESET)
  end)

  it("if it would go on from half a token", function()
    local fleet = fleets.start(VLLMS, { args = { "--no-token-ids" } })
    fleet:refuses("held_text", chat(LONG, { stop = "!!!" }), RESET)
  end)

  it("when no backend is left", function()
    local fleet = fleets.start({ "vllm" })
    local engine = fleet.engines[1]
    engine.handler = e2e.stall
    local client = fleet.router:begin_chat({ stream = true })
    local call = engine:next_call()
    call:begin_stream()
    call:token("Hi")
    local response = client:response()
    response:next_event()
    engine:stop()
    traffic.assert_contains(transcript.of(response).error.message, "be resumed (no_backend)")
    assert.equal(1, fleet:count("resumes_refused", "no_backend"))
  end)
end)

describe("past a ledger's bound", function()
  for _, flag in ipairs({ "--max-ledger-size=1KiB", "--max-ledgers-size=4KiB" }) do
    it(("a stream is whole but not resumable, and others still are (%s)"):format(flag), function()
      local roomy = { kind = "vllm", context = 9000 }
      local fleet = fleets.start({ roomy, roomy }, { args = { flag } })
      local text = ("x"):rep(5000) .. " long"
      local long = chat(text, { stop = fleet:unbroken(chat(text)).content:match("%a%a%a ") })
      assert.is_string(long.stop)
      assert.equal(1, #fleet:survives(long))
      fleet:refuses("ledger_full", chat(text), RESET)
      assert.equal(2, #fleet:survives(chat(LONG), RESET))
      traffic.wait_counts(fleet.router, { ledger_bytes = 0 })
    end)
  end
end)

describe("what is added to a body", function()
  local ALL = "include_stop_str_in_output return_token_ids stream_options"
  for _, case in ipairs({
    { "vllm", ALL },
    { "sglang", "stream_options" },
    { "llamacpp", "" },
    { "vllm", "stream_options", "--no-token-ids" },
    { "vllm", "stream_options", "--no-recompute" },
    { "vllm", "include_stop_str_in_output return_token_ids", "--no-stream-usage" },
    { "vllm", "", "--engine-kind=openai" },
  }) do
    local kind, members, flag = unpack(case)
    it(("for %s%s is { %s }"):format(kind, flag and " with " .. flag or "", members), function()
      local body, added = chat(LONG, { stream_options = false, stop = "!!" }), {}
      local calls = fleets.start({ kind }, { args = { flag } }):survives(body)
      for name in pairs(calls[1].json) do
        added[#added + 1] = body[name] == nil and name or nil
      end
      table.sort(added)
      assert.equal(members, table.concat(added, " "))
    end)
  end

  it("is not needed to resume by text", function()
    local fleet = fleets.start(VLLMS, { args = { "--no-token-ids" } })
    assert.equal("assistant", fleet:survives(chat(LONG), RESET)[2].json.messages[2].role)
  end)

  it("for a script's own stream has no effect on the client's", function()
    local helper = [[return { on_request = function(req)
      req:leg({ edits = function(leg)
        leg:set("stop", { " ", "a" })
        leg:set("stream_options", nil)
        leg:set("return_token_ids", nil)
      end }):wait():body()
    end }]]
    local fleet = fleets.start(VLLMS, { scripts = { ["helper.lua"] = helper } })
    assert.equal(2, #fleet:survives(chat(LONG, { return_token_ids = true })))
  end)
end)

describe("the recompute plugin", function()
  it("is left out by --no-recompute, and limited by max_resumes", function()
    fleets.start(VLLMS, { args = { "--no-recompute" } }):refuses("no_script", chat(LONG), RESET)
    local fleet = fleets.start(VLLMS, { args = { "--set=recompute.max_resumes=1" } })
    assert.equal(2, #fleet:refuses("max_resumes", chat(LONG), RESET, { "reset", 5 }))
  end)

  it("is replaced by a file of its name, which reloads, and is back when that goes", function()
    local refusing = 'return { on_interrupt = function() return nil, "%s" end }'
    local fleet = fleets.start(VLLMS, { scripts = { ["recompute.lua"] = refusing:format("mine") } })
    fleet.router.scripts = fleet.scripts
    fleet:refuses("mine", chat(LONG), RESET)
    assert.is_true(scripted.save(fleet.router, "recompute.lua", refusing:format("edited")))
    fleet:refuses("edited", chat(LONG), RESET)
    fleet.router:reload(function()
      fleet.scripts:remove("recompute.lua")
    end)
    assert.equal(2, #fleet:survives(chat(LONG), RESET))
  end)

  it("has one part replaced by a file in lib/", function()
    local ways = 'return { refusal = function() return "my_ways" end }'
    local fleet = fleets.start(VLLMS, { scripts = { ["lib/recompute/ways.lua"] = ways } })
    fleet:refuses("my_ways", chat(LONG), RESET)
  end)

  it("gives such a part more time than a script has", function()
    local ways = [[return { refusal = function()
      local began = os.clock()
      repeat until os.clock() - began > 0.2
      return "my_ways"
    end }]]
    local fleet = fleets.start(VLLMS, { scripts = { ["lib/recompute/ways.lua"] = ways } })
    fleet:refuses("my_ways", chat(LONG), RESET)
  end)

  it("comes after a user's on_interrupt, which can read the ledger and finish", function()
    local script = scripted.source([[return { on_interrupt = function(_, progress)
      perigee.log("progress", { progress.reason, progress.text, progress.output_ids })
      progress:finish("length")
    end }]])
    local fleet = fleets.start(VLLMS, { scripts = { ["give_up.lua"] = script } })
    local response, calls = fleet:send(chat(LONG, { return_token_ids = true }), RESET)
    local said = transcript.of(response)
    assert.same({ 1, "length", true }, { #calls, said.finish, said.done })
    assert.equal(#said.ids, said.usage.completion_tokens)
    assert.same({ "reset", said.content, said.ids }, scripted.logged(fleet.router, "progress"))
  end)

  it("leaves alone a stream that began on a leg that a script had changed", function()
    local script =
      "return { on_request = function(req) req:leg({ edits = { seed = 1 } }):relay() end }"
    local fleet = fleets.start(VLLMS, { scripts = { ["edit.lua"] = script } })
    fleet:refuses("scripted_leg", chat(LONG), RESET)
  end)
end)
