local peers = require("perigee.engine.handoff.peers")
local scheduler = require("perigee.engine.scheduler")

describe("a simulated hand-off", function()
  it("costs the time of one token, fills the cache, and is lost to a preemption", function()
    local engine = scheduler.new({ prefill_rate = 1000, block_size = 16 })
    local sequence = { prompt_tokens = 5000, output_tokens = 9, hashes = { 7, 8 } }
    sequence.is_transferred = true
    engine:add(sequence)
    assert.equal(0.001, engine:begin_step())
    engine:end_step()
    assert.same({ 1, 4999, 0 }, { sequence.generated, sequence.cached_tokens, engine.hit_tokens })

    engine:preempt()
    engine:begin_step()
    assert.equal(32 + 2048, sequence.computed)
  end)

  -- This only spells URLs; nothing is dialled.
  it("names no peer beyond loopback", function()
    assert.equal("http://[::1]:80", peers.named_by({ host = "[::1]", port = 80 }, ""))
    local causes = { ["peer.invalid"] = "only loopback", ["127.0.0.1/x"] = "host name" }
    for host, cause in pairs(causes) do
      local ok, refusal = pcall(peers.named_by, { host = host, port = 80 }, "")
      assert.is_false(ok)
      assert.matches(cause, refusal.message)
    end
  end)
end)
