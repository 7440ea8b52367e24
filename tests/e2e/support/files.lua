-- A router with --enable-batch-api, and uploads to it.
local e2e = require("support")
local uv = require("luv")

local M = {}

M.FORM = { ["Content-Type"] = "multipart/form-data; boundary=frontier" }
M.CLOSING = "\r\n--frontier--\r\n"

-- `options` are e2e.router's. Without backends, it gets a mock.
function M.router(directory, options)
  options = options or {}
  options.backends = options.backends or { e2e.mock() }
  options.args =
    { "--enable-batch-api", "--file-storage-path", directory.path, unpack(options.args or {}) }
  return e2e.router(options)
end

function M.field(name, value)
  return ('\r\n--frontier\r\nContent-Disposition: form-data; name="%s"\r\n\r\n'):format(name)
    .. value
end

function M.file_part(content, filename)
  local head =
    '\r\n--frontier\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
  return head:format(filename or "a.jsonl") .. content
end

function M.form(content, filename, purpose)
  return M.field("purpose", purpose or "batch") .. M.file_part(content, filename) .. M.CLOSING
end

function M.headers(more)
  local headers = { ["Content-Type"] = M.FORM["Content-Type"] }
  for name, value in pairs(more or {}) do
    headers[name] = value
  end
  return headers
end

-- Returns the file object. `options` has `filename`, `purpose` and `headers`.
function M.upload(server, content, options)
  options = options or {}
  local form = M.form(content, options.filename, options.purpose)
  local response = server:post("/v1/files", form, M.headers(options.headers))
  assert(response.status == 200, response.body)
  return response.json
end

-- The names of the contents on disk.
function M.on_disk(directory)
  local names, scan = {}, assert(uv.fs_scandir(directory:file("perigee/files")))
  for name in uv.fs_scandir_next, scan do
    names[#names + 1] = name
  end
  return names
end

return M
