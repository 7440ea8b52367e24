local e2e = require("support")
local traffic = require("support.traffic")

local function read_proc(process, name)
  local file = assert(io.open(("/proc/%d/%s"):format(process.pid, name)))
  local text = file:read("*a")
  file:close()
  return text
end

describe("start-up stops with the cause", function()
  local engine

  setup(function()
    engine = e2e.mock()
  end)

  local function assert_stops(args, status, ...)
    local run =
      e2e.run({ "--host=127.0.0.1", "--port=0", "--static-backends", engine.url, unpack(args) })
    assert.equal(status, run.status, run.stderr)
    for _, part in ipairs({ ... }) do
      traffic.assert_contains(run.stderr, part)
    end
    assert.is_nil(run.stderr:find("traceback") or run.stderr:find("listening on"))
  end

  it("on a port that is in use", function()
    assert_stops({ "--port", engine.port }, 1, "127.0.0.1:" .. engine.port, "already in use")
    assert_stops({ "--admin-port", engine.port }, 1, "127.0.0.1:" .. engine.port, "already in use")
  end)

  it("on the port of another Perigee, whose workers share theirs", function()
    local first = e2e.router({ backends = { engine }, workers = 2 })
    assert_stops({ "--port", first.port, "--workers", 2 }, 1, "already in use")
    assert.equal(200, first:chat().status)
  end)

  it("on a wrong flag, value or policy, with the nearest name", function()
    assert_stops({ "--routing-logik", "session" }, 2, "--routing-logik", "--routing-logic")
    assert_stops({ "--max-body-size", "lots" }, 2, "--max-body-size", "lots")
    assert_stops({ "--routing-logic", "round_robin" }, 1, "round_robin", "roundrobin")
  end)

  it("on a wrong URL, or lists that do not match", function()
    local address = "127.0.0.1:" .. engine.port
    for _, url in ipairs({ address, "ftp://" .. address, "http://127.0.0.1:99999", "http://" }) do
      assert_stops({ "--static-backends", url }, 1, "--static-backends", url)
    end
    assert_stops({ "--static-models", "a,b" }, 1, "--static-models")
  end)

  it("on a file that is missing or of the wrong kind", function()
    local files = e2e.directory({ ["ca.pem"] = "not a certificate" })
    assert_stops({ "--config", files:file("none.yaml") }, 1, "none.yaml")
    assert_stops({ "--backend-ca-file", files:file("none.pem") }, 1, "none.pem")
    assert_stops({ "--backend-ca-file", files:file("ca.pem") }, 1, "ca.pem", "no certificate")
  end)
end)

describe("the process", function()
  it("takes its port again at once after a stop in mid-stream", function()
    local router, engine = traffic.pair({ handler = e2e.stall })
    local client, call = router:begin_chat({ stream = true }), engine:next_call()
    call:begin_stream()
    call:token("Hi")
    local response = client:response()
    router:connect():get("/health", { Connection = "close" })
    router:kill()
    assert.is_falsy(response:drain().complete)
    local again = e2e.router({ backends = { engine }, args = { "--port", router.port } })
    assert.equal(200, again:get("/health").status)
  end)

  it("raises its open-file limit", function()
    local router =
      e2e.router({ backends = { e2e.mock() }, through = { "prlimit", "--nofile=256:1000" } })
    assert.matches("Max open files +1000 +1000", read_proc(router, "limits"))
  end)
end)
