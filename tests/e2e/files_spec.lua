-- /v1/files, as a client sees it.
local e2e = require("support")
local files = require("support.files")
local tls = require("support.tls")
local traffic = require("support.traffic")

local MIB = 2 ^ 20
-- Every byte, and near misses of the boundary, over several of the pieces that go to disk.
local BINARY = {}
for i = 1, 60000 do
  BINARY[i] = string.char(i % 256) .. i .. ("\r\n--frontier"):sub(1, i % 12)
end
BINARY = table.concat(BINARY, "."):rep(2)

local function content(router, file, headers)
  return router:get("/v1/files/" .. file.id .. "/content", headers)
end

local function listed(router, query, headers)
  local page, names = router:get("/v1/files" .. query, headers).json, {}
  for i, file in ipairs(page.data) do
    names[i] = file.filename
  end
  return table.concat(names, " "), page
end

-- A MiB that repeats nowhere: Lua would keep equal pieces of a download only once.
local function numbered(number)
  local lines = {}
  for i = 1, 32 do
    lines[i] = ("%16d"):format(number * 32 + i):rep(2048)
  end
  return table.concat(lines)
end

local function wait_on_disk(directory, count)
  e2e.wait(count .. " files on disk", function()
    return #files.on_disk(directory) == count
  end)
end

describe("a file", function()
  local directory, router
  setup(function()
    directory = e2e.directory()
    local args = { "--max-body-size=1KiB", "--max-file-size=2MiB", "--root-path=/llm" }
    router = files.router(directory, { args = args })
  end)

  local function post(form, path)
    return router:post(path or "/v1/files", form, files.FORM)
  end

  it("is stored, described, downloaded and deleted", function()
    local before = #files.on_disk(directory)
    local file = files.upload(router, BINARY)
    assert.near(os.time(), file.created_at, 30)
    assert.same({
      id = file.id,
      object = "file",
      bytes = #BINARY,
      created_at = file.created_at,
      expires_at = e2e.null,
      filename = "a.jsonl",
      purpose = "batch",
      status = "processed",
      status_details = e2e.null,
    }, file)
    local path = "/v1/files/" .. file.id
    assert.same(file, router:get(path).json)
    traffic.assert_same_bytes(BINARY, content(router, file).body)
    assert.equal(
      tostring(#BINARY),
      router:request("HEAD", path .. "/content").headers["content-length"]
    )

    assert.same(
      { id = file.id, object = "file", deleted = true },
      router:request("DELETE", path).json
    )
    assert.equal(before, #files.on_disk(directory))
    for _, gone in ipairs({
      router:get(path),
      content(router, file),
      router:request("DELETE", path),
    }) do
      traffic.assert_error(gone, 404, "file_not_found", "File " .. file.id .. " not found")
    end
  end)

  it("may be empty, have no purpose, or have it after the content", function()
    local empty = post(files.file_part("") .. files.CLOSING).json
    assert.same({ 0, "unknown", "" }, { empty.bytes, empty.purpose, content(router, empty).body })
    local late = post(files.file_part(BINARY) .. files.field("purpose", "evals") .. files.CLOSING)
    assert.same({ #BINARY, "evals" }, { late.json.bytes, late.json.purpose })
  end)

  it("arrives below --root-path, in chunks, after a 100 Continue, and pipelined", function()
    local form = files.form(BINARY)
    assert.equal(#BINARY, post(form, "/llm/v1/files/?x=1").json.bytes)

    local client = router:connect()
    client:send("POST /v1/files HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n")
    client:send(
      "Expect: 100-continue\r\nContent-Type: " .. files.FORM["Content-Type"] .. "\r\n\r\n"
    )
    assert.matches("100 Continue", client:read_until("\r\n\r\n"))
    for at = 1, #form, 7001 do
      client:send(e2e.chunk(form:sub(at, at + 7000)))
    end
    client:send("0\r\n\r\n")
    client:begin("POST", "/v1/files", form, files.FORM)
    for _ = 1, 2 do
      traffic.assert_same_bytes(BINARY, content(router, client:response():finish().json).body)
    end
  end)

  it("may have exactly --max-file-size, and a larger one leaves nothing", function()
    files.upload(router, ("x"):rep(2 * MIB))
    local count = #files.on_disk(directory)
    traffic.assert_error(
      post(files.form(("x"):rep(2 * MIB + 1))),
      413,
      "file_too_large",
      "--max-file-size"
    )
    local declared = files.headers({ ["Content-Length"] = 3 * MIB, Expect = "100-continue" })
    traffic.assert_error(
      router:post("/v1/files", "", declared),
      413,
      "file_too_large",
      "--max-file-size"
    )
    wait_on_disk(directory, count)
    traffic.assert_error(
      post(files.form(BINARY), "/v1/completions"),
      413,
      "body_too_large",
      "--max-body-size"
    )
  end)

  it("in a bad form is refused with the cause, and leaves nothing", function()
    local count, part, closing = #files.on_disk(directory), files.file_part(BINARY), files.CLOSING
    for _, case in ipairs({
      {
        files.field("purpose", "batch") .. closing,
        "missing_parameter",
        "Missing required parameter 'file'",
      },
      { files.field("file", "a.jsonl") .. closing, "missing_parameter", "file=@NAME" },
      { part, "invalid_form", "ends before its closing boundary" },
      { part .. files.file_part("x") .. closing, "invalid_form", "more than one file" },
      { part:gsub('"file"', '"data"') .. closing, "invalid_form", "the part named 'file'" },
      { part .. files.field("a", "b"):rep(40) .. closing, "invalid_form", "too many fields" },
      { part .. files.field("a", ("b"):rep(70000)) .. closing, "invalid_form", "is not the file" },
      { files.form(BINARY, ("n"):rep(1025)), "invalid_parameter", "filename is longer" },
      { files.form(BINARY, "a", ("p"):rep(65)), "invalid_parameter", "'purpose' is longer" },
      {
        part .. files.field("expires_after[seconds]", "1e3") .. closing,
        "invalid_parameter",
        "from 1 to",
      },
    }) do
      traffic.assert_error(post(case[1]), 400, case[2], case[3])
    end
    traffic.assert_error(router:post("/v1/files", {}), 400, "invalid_form", "multipart/form-data")
    wait_on_disk(directory, count)
  end)

  it("leaves nothing when its client leaves half-way", function()
    local count = #files.on_disk(directory)
    local headers = files.headers({ ["Content-Length"] = 2 * MIB })
    local client = router:begin("POST", "/v1/files", files.file_part(BINARY), headers)
    wait_on_disk(directory, count + 1)
    client:reset()
    wait_on_disk(directory, count)
  end)

  it("has a name and an id that stay text", function()
    local name = "../../zoë'; a=\rSet-Cookie: <b>\0.txt"
    local file = files.upload(router, "x", { filename = name })
    assert.equal(name, file.filename)
    local escaped = "..%2F..%2Fzo%C3%AB%27%3B%20a%3D%0DSet-Cookie%3A%20%3Cb%3E%00.txt"
    assert.equal(
      "attachment; filename*=UTF-8''" .. escaped,
      content(router, file).headers["content-disposition"]
    )
    assert.equal("caf\u{FFFD}", files.upload(router, "x", { filename = "caf\233" }).filename)
    for _, id in ipairs({
      "../batches.sqlite",
      "..%2Fbatches.sqlite",
      "%00",
      "'%20OR%201--",
      files.on_disk(directory)[1],
    }) do
      traffic.assert_error(content(router, { id = id }), 404, "file_not_found", "not found")
    end
  end)

  it("is gone once it has expired", function()
    local form = files.field("expires_after[anchor]", "created_at")
      .. files.field("expires_after[seconds]", "1")
      .. files.form("x", "brief", "brief")
    local file = post(form).json
    assert.equal(file.created_at + 1, file.expires_at)
    e2e.wait("the expiry", function()
      return content(router, file).status == 404
    end)
    assert.equal("", (listed(router, "?purpose=brief")))
  end)
end)

describe("the list of files", function()
  it("has filters, and cursors that outlast their files", function()
    local router, ids = files.router(e2e.directory()), {}
    local empty =
      { object = "list", data = {}, first_id = e2e.null, last_id = e2e.null, has_more = false }
    assert.same(empty, router:get("/v1/files").json)
    for i = 1, 5 do
      ids[i] =
        files.upload(router, "x", { filename = i, purpose = i % 2 == 0 and "even" or "odd" }).id
    end
    assert.equal("5 4 3 2 1", (listed(router, "")))
    assert.equal("1 3 5", (listed(router, "?order=asc&purpose=odd")))
    local names, page = listed(router, "?limit=2")
    assert.same(
      { "5 4", ids[5], ids[4], true },
      { names, page.first_id, page.last_id, page.has_more }
    )
    router:request("DELETE", "/v1/files/" .. ids[4])
    names, page = listed(router, "?limit=3&after=" .. ids[4])
    assert.same({ "3 2 1", false }, { names, page.has_more })
    assert.equal("3 5", (listed(router, "?order=asc&after=" .. ids[2])))
    for _, query in ipairs({ "limit=0", "limit=10001", "limit=nan", "order=up", "after=x" }) do
      local name = query:match("%a+")
      traffic.assert_error(router:get("/v1/files?" .. query), 400, "invalid_parameter", name)
    end
  end)
end)

describe("files", function()
  it("are their caller's alone", function()
    local directory = e2e.directory()
    local keys =
      e2e.directory():write("keys.yaml", "keys: [{name: a, key: sk-a}, {name: b, key: sk-b}]")
    local router = files.router(directory, { args = { "--key-file", keys } })
    local a, b = { ["x-api-key"] = "sk-a" }, { ["x-api-key"] = "sk-b" }
    local file = files.upload(router, "secret", { headers = a })
    local path = "/v1/files/" .. file.id
    assert.equal(404, router:get(path, b).status)
    assert.equal(404, content(router, file, b).status)
    assert.equal(404, router:request("DELETE", path, nil, b).status)
    assert.same({ "a.jsonl", "" }, { listed(router, "", a), (listed(router, "", b)) })
    assert.equal("secret", content(router, file, a).body)
    assert.equal(401, router:post("/v1/files", files.form(BINARY), files.FORM).status)
    assert.equal(1, #files.on_disk(directory))
  end)

  it("go both ways over TLS", function()
    local own = tls.certificate("IP:127.0.0.1")
    local args = { "--tls-cert-file", own.file, "--tls-key-file", own.key }
    local client = tls.connect(files.router(e2e.directory(), { args = args }))
    local large = BINARY:rep(4)
    traffic.assert_same_bytes(large, content(client, files.upload(client, large)).body)
  end)

  it("are not served without --enable-batch-api", function()
    local router = e2e.router({ backends = { e2e.mock() } })
    assert.equal(404, router:post("/v1/files", files.form("x"), files.FORM).status)
  end)

  it("take little memory, and a download outlasts a deletion", function()
    local directory, count = e2e.directory(), 64
    local router = files.router(directory, { workers = 1 })
    content(router, files.upload(router, BINARY))
    local rss, opening = router:rss(), files.file_part("")
    local headers = files.headers({ ["Content-Length"] = #opening + count * MIB + #files.CLOSING })
    local client = router:begin("POST", "/v1/files", opening, headers)
    local function assert_small()
      assert.is_true(e2e.sanitized or router:rss() - rss < 16 * MIB)
    end
    local pieces = {}
    for i = 1, count do
      pieces[i] = numbered(i)
      client:send(pieces[i])
      client:flush()
      assert_small()
    end
    client:send(files.CLOSING)
    local path = "/v1/files/" .. client:response():finish().json.id

    local descriptors = router:descriptors()
    local leaver = router:begin("GET", path .. "/content")
    leaver:response()
    leaver:reset()
    e2e.wait("the file to be closed", function()
      return router:descriptors() <= descriptors
    end)

    local download = client:begin("GET", path .. "/content"):response()
    client:pause()
    assert.equal(200, router:request("DELETE", path).status)
    assert.equal(1, #files.on_disk(directory))
    assert_small()
    client:resume()
    traffic.assert_same_bytes(table.concat(pieces), download:finish().body)
    assert_small()
  end)
end)
