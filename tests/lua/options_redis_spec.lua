local redis = require("perigee.options.redis")

describe("--redis-url", function()
  for written, expected in pairs({
    ["redis://cache"] = {},
    [" REDIS://cache/ "] = {},
    ["rediss://cache:80/2"] = { tls = true, port = 80, database = 2 },
    ["redis://[::1]"] = { host = "::1" },
    ["redis://[::1]:7000/"] = { host = "::1", port = 7000 },
    ["redis://:a:b@c/d#?@cache"] = { password = "a:b@c/d#?" },
    ["redis://alone@cache"] = { password = "alone" },
    ["redis://ann:a%40b@cache"] = { user = "ann", password = "a@b" },
    ["redis://:@cache"] = {},
  }) do
    it("reads " .. written, function()
      local whole = { host = "cache", port = 6379, tls = false, database = 0 }
      for key, value in pairs(expected) do
        whole[key] = value
      end
      assert.same(whole, redis.parse(written))
    end)
  end

  for written, cause in pairs({
    ["hush:6379"] = "expected redis://",
    ["redis://:hush@"] = "no host",
    ["redis://ann:hush"] = "its port",
    ["redis://cache/hush"] = "number of a database",
    ["redis://cache?password=hush"] = "no query",
  }) do
    it("refuses " .. written, function()
      local address, problem = redis.parse(written)
      assert.is_nil(address)
      assert.matches(cause, problem, 1, true)
      assert.is_nil(problem:find("hush"))
    end)
  end
end)
