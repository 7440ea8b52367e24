---@meta perigee.core.request
-- The running exchange's request. `s` must be the table given to `begin`, or the call raises.
---@class perigee.core.request
local M = {}

---@param s table
---@return string method
---@return string path
---@return string? query
---@return integer job
function M.begin(s) end

---@return perigee.State? s of the running task's exchange
function M.current() end

---@return integer job the running task's, or 0
function M.running() end

---@param s table
---@return string?
function M.remote_addr(s) end

---@param s table
---@param name string
---@return string?
function M.header(s, name) end

---@param s table
---@param name string
---@param value string|number|nil
function M.set_header(s, name, value) end

---@param s table
---@return string
function M.body(s) end

---@param s table
---@param count integer bytes
---@return string
function M.body_start(s, count) end

-- The new body needs `index` before the JSON functions work on it.
---@param s table
---@param body string
function M.set_body(s, body) end

-- Validates and indexes the body. The problems are "syntax", "not_object", "missing_model",
-- "model_type" and "repeated_model".
---@param s table
---@return string? model
---@return boolean|string stream_or_problem
---@return string? cause of a syntax error
---@return integer? offset
function M.index(s) end

---@param s table
---@param place perigee.Place
---@return any
function M.get(s, place) end

---@param s table
---@param place perigee.Place
---@return string?
function M.get_raw(s, place) end

---@param s table
---@param place perigee.Place
---@param characters integer
---@return string?
function M.get_start(s, place, characters) end

---@param s table
---@param place perigee.Place
---@return integer?
function M.len(s, place) end

---@param s table
---@param place perigee.Place
---@param raw string?
function M.set_raw(s, place, raw) end

---@param s table
---@param place perigee.Place
---@param raw string
function M.insert_raw(s, place, raw) end

-- Remembers the headers and the body, for `undo`.
---@param s table
function M.mark(s) end

---@param s table
function M.undo(s) end

return M
