local hash = require("perigee.core.hash")

describe("hashes", function()
  -- From Python: xxhash.xxh64(text, seed).intdigest() >> 11. Users' A/B splits rest on these.
  it("never change", function()
    assert.equal(8418803346717469, hash.hash(""))
    assert.equal(7399544110526861, hash.hash("a"))
    assert.equal(6372102513992295, hash.hash("a\0b"))
    assert.equal(4068731119199692, hash.hash("alice", 0))
    assert.equal(7116927684551837, hash.hash("alice", 1))
    assert.equal(5182872892449035, hash.hash("alice", 2 ^ 53))
    assert.equal(5737892144723224, hash.hash(("0123456789"):rep(10), 7))
  end)

  it("include SHA-256", function()
    local abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert.equal(abc, hash.digest("abc"))
    assert.not_equal(abc, hash.digest("abc\0"))
  end)

  it("compare whole strings", function()
    assert.is_true(hash.equal("", ""))
    assert.is_true(hash.equal("a\0b", "a\0b"))
    assert.is_false(hash.equal("a\0b", "a\0c"))
    assert.is_false(hash.equal("key", "key2"))
    assert.is_false(hash.equal("key", ""))
  end)

  it("give the same UUID as Python's uuid5 in the DNS namespace", function()
    assert.equal("ce0ca0c3-1644-5da0-9d10-9623fa7d661c", hash.uuid5("vllm-llama-0"))
  end)

  it("name a bad argument", function()
    for message, call in pairs({
      ["text must be a string, not nil"] = { hash.digest },
      ["seed must be an integer from 0 to 2^53, not 0.5"] = { hash.hash, "a", 0.5 },
      ["seed must be an integer from 0 to 2^53, not NaN"] = { hash.hash, "a", 0 / 0 },
      ["b must be a string, not nil"] = { hash.equal, "a" },
    }) do
      assert.same({ false, message }, { pcall(unpack(call)) })
    end
  end)
end)
