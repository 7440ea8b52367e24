-- /v1/files.
local answer = require("perigee.exchange.answer")
local closers = require("perigee.exchange.closers")
local files = require("perigee.batch.files")
local json = require("perigee.core.json")
local router = require("perigee.exchange.router")
local serving = require("perigee.batch.serving")
local storage = require("perigee.batch.storage")
local task = require("perigee.core.task")
local text = require("perigee.util.text")
local uploads = require("perigee.core.upload")
local url = require("perigee.util.url")

local M = {}

local PATH = "/v1/files"
local PIECE_BYTES = 128 * 1024
local MAX_LISTED = 10000
local MAX_FILENAME, MAX_PURPOSE = 1024, 64
local MAX_LIFETIME = 30 * 86400

local count_up_to, fail, owner_of = serving.count_up_to, serving.fail, serving.owner_of

---@param file perigee.File
---@return table
local function describe(file)
  return {
    id = file.id,
    object = "file",
    bytes = file.bytes,
    created_at = file.created_at,
    expires_at = file.expires_at or json.null,
    filename = file.filename,
    purpose = file.purpose,
    status = "processed",
    status_details = json.null,
  }
end

---@param s perigee.State
---@param id string
local function refuse_unknown(s, id)
  router.refuse(s, 404, "file_not_found", ("File %s not found"):format(id:sub(1, 128)))
end

-- Answers, unless there is such a file. Another caller's is as one that does not exist.
---@param s perigee.State
---@param id string
---@return perigee.File?
local function find(s, id)
  local file, problem, kind = files.find(id, owner_of(s))
  if problem then
    fail(s, "look for the file", problem, kind)
  elseif not file then
    refuse_unknown(s, id)
  end
  return file
end

---@param s perigee.State
---@param upload perigee.core.Upload
---@return perigee.FileDetails?
---@return string? problem
local function read_details(s, upload)
  local fields = upload.fields
  local purpose = text.trim(fields.purpose or "")
  local anchor, seconds = fields["expires_after[anchor]"], fields["expires_after[seconds]"]
  local lifetime = count_up_to(seconds, MAX_LIFETIME)
  if #upload.filename > MAX_FILENAME then
    return nil, ("The filename is longer than %d bytes."):format(MAX_FILENAME)
  elseif #purpose > MAX_PURPOSE then
    return nil, ("'purpose' is longer than %d bytes."):format(MAX_PURPOSE)
  elseif anchor and anchor ~= "created_at" then
    return nil, "'expires_after[anchor]' must be 'created_at'."
  elseif (anchor or seconds) and not lifetime then
    return nil, ("'expires_after[seconds]' must be from 1 to %d."):format(MAX_LIFETIME)
  end
  return {
    owner = owner_of(s),
    filename = upload.filename,
    purpose = purpose ~= "" and purpose or "unknown",
    lifetime = lifetime,
  }
end

-- In a task of its own, so that a client who leaves cannot stop it half-way.
---@param work fun(): any, string?, string?
---@return any result
---@return string? problem
---@return string? kind
local function to_the_end(work)
  local done, results = task.signal(), {}
  task.spawn(function()
    results = { pcall(work) }
    done:notify()
  end)
  done:wait()
  return select(2, assert(unpack(results, 1, 4)))
end

---@param s perigee.State
local function create(s)
  local upload, problem = uploads.take(s)
  if not upload then
    return router.refuse(s, 400, "invalid_form", ("The form is not valid: %s."):format(problem))
  elseif not upload.file then
    local hint = upload.fields.file and ": it has no filename (with curl, write file=@NAME)" or ""
    return router.refuse(s, 400, "missing_parameter", "Missing required parameter 'file'" .. hint)
  end
  local draft = files.draft(upload.file, upload.written)
  local details, complaint = read_details(s, upload)
  if not details then
    draft:discard()
    return router.refuse(s, 400, "invalid_parameter", assert(complaint))
  end
  local stored, cause, kind = to_the_end(function()
    draft:write(upload.rest) -- if this fails, so does the commit
    return files.commit({ [draft] = details }, { { "SELECT * FROM files WHERE id = ?", draft.id } })
  end)
  if not stored then
    return fail(s, "store the file", cause, kind)
  end
  answer.send(s, 200, json.encode(describe(stored[1][1])))
end

---@param s perigee.State
local function list(s)
  local function parameter(name)
    local value = url.parameter(s.query, name)
    return value ~= "" and value or nil
  end
  local limit = count_up_to(parameter("limit") or tostring(MAX_LISTED), MAX_LISTED)
  local order, after = parameter("order") or "desc", parameter("after")
  local complaint = not limit and ("'limit' must be from 1 to %d."):format(MAX_LISTED)
    or order ~= "asc" and order ~= "desc" and "'order' must be 'asc' or 'desc'."
    or after and not files.is_id(after) and "'after' must be the id of a file."
  if complaint then
    return router.refuse(s, 400, "invalid_parameter", complaint)
  end
  local filter = { purpose = parameter("purpose"), after = after, order = order, limit = limit + 1 }
  local found, problem, kind = files.list(owner_of(s), filter)
  if not found then
    return fail(s, "list the files", problem, kind)
  end
  serving.send_page(s, found, assert(limit), describe)
end

---@param s perigee.State
---@param file perigee.File
---@param reader perigee.core.DiskFile
local function send_content(s, file, reader)
  local exchange, sent = s.host.exchange, 0
  local headers = {
    ["content-type"] = "application/octet-stream",
    ["content-disposition"] = "attachment; filename*=UTF-8''" .. url.escape(file.filename),
    ["x-content-type-options"] = "nosniff",
  }
  exchange.set_head(s, 200, headers, file.bytes)
  repeat
    local wanted = math.min(PIECE_BYTES, file.bytes - sent)
    local piece, problem, kind = reader:read(sent, wanted)
    if kind == "missing" then
      return refuse_unknown(s, file.id) -- deleted a moment ago
    elseif not piece or #piece < wanted then
      return fail(s, "read " .. file.id, problem or "it is shorter than when it was stored", kind)
    end
    s.answered, sent = true, sent + wanted
    answer.write(s, piece)
  until sent == file.bytes or s.method == "HEAD"
  exchange.write(s, "", true)
end

---@param s perigee.State
---@param rest string
local function get(s, rest)
  rest = rest:gsub("/$", "")
  local id = rest:match("^(.*)/content$")
  local file = find(s, url.unescape(id or rest))
  if file and id then
    local reader = files.open(file)
    closers.add(s, function()
      reader:close()
    end)
    send_content(s, file, reader)
    closers.run(s)
  elseif file then
    answer.send(s, 200, json.encode(describe(file)))
  end
end

---@param s perigee.State
---@param rest string
local function delete(s, rest)
  local file = find(s, url.unescape((rest:gsub("/$", ""))))
  if not file then
    return
  end
  local ok, problem, kind = to_the_end(function()
    return files.delete(file)
  end)
  if not ok then
    return fail(s, "delete the file", problem, kind)
  end
  answer.send(s, 200, json.encode({ id = file.id, object = "file", deleted = true }))
end

-- Once in each thread, when its storage is attached.
---@param routes perigee.Routes is added to
---@param settings perigee.Settings
function M.add(routes, settings)
  routes[PATH] = { GET = list, POST = create }
  routes[PATH .. "/"] = { GET = get, DELETE = delete }
  local root = (settings.root_path or ""):match("^/*(.-)/*$")
  local rooted_path = root ~= "" and "/" .. root .. PATH or PATH
  uploads.accept(PATH, rooted_path, storage.contents, settings.max_file_size)
end

return M
