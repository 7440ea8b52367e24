local e2e = require("support")

local function keys_by_path(engine)
  local keys = {}
  for _, probe in ipairs(engine.probes) do
    keys[probe.path] = probe.headers.authorization
  end
  return keys
end

describe("VLLM_API_KEY", function()
  it("goes with the router's own calls, but never with a client's request", function()
    local engine, keyed = e2e.mock(), e2e.mock({ models = { "other" } })
    local directory = e2e.directory({
      ["own.key"] = "own-key\n",
      ["c.yaml"] = ("backends: [%q, {url: %q, key_file: own.key}]"):format(engine.url, keyed.url),
    })
    local router = e2e.router({
      env = { VLLM_API_KEY = "fleet-key" },
      args = { "--config", directory:file("c.yaml"), "--log-level", "trace" },
    })
    for mock, key in pairs({ [engine] = "Bearer fleet-key", [keyed] = "Bearer own-key" }) do
      e2e.eventually(function()
        local expected = { ["/v1/models"] = key, ["/health"] = key, ["/metrics"] = key }
        assert.same(expected, keys_by_path(mock))
      end)
    end
    assert.equal(200, router:chat().status)
    assert.is_nil(engine:next_call().headers.authorization)
    assert.same({}, router:log_lines("fleet-key"))
  end)
end)
