---@meta perigee.core.fetch
-- HTTP and HTTPS side calls. Certificates are verified, redirects are not followed, and each thread
-- reuses its connections.
local M = {}

---@class perigee.core.FetchRequest
---@field url string
---@field method? string POST if there is a body, else GET
---@field headers? table<string, string|number> framing headers and Expect are dropped
---@field body? string
---@field timeout? number seconds for the whole call; 10 by default
---@field max_size? integer of the response's body; 16 MiB by default
---@field ca_file? string PEM certificates to trust as well as the system's
---@field no_proxy? boolean ignore `http_proxy` and the like
---@field authorities? string PEM certificates to trust in place of the system's
---@field certificate? string the client's, in PEM
---@field private_key? string likewise
---@field insecure? boolean accept any certificate
---@field connect_to? string "HOST:PORT" to connect to, in place of the URL's

---@class perigee.core.FetchResponse
---@field status integer
---@field headers table<string, string> by lower-case name; repeated ones are joined with ", "
---@field body string

-- Waits. Raises on an invalid URL, method or header. Cancelling the task aborts the call.
---@param request perigee.core.FetchRequest
---@return perigee.core.FetchResponse? response whatever its status
---@return string? reason
function M.request(request) end

-- A response that is read as it arrives. The reader must hold on to it.
---@class perigee.core.FetchStream
local Stream = {}

-- Waits for more of the body.
---@return string? bytes nil at its end
---@return string? reason if that end is not a proper one
function Stream:read() end

---@return integer # 0 until the head has come, and once closed
function Stream:status() end

-- Aborts the call, and wakes a reader.
function Stream:close() end

-- Does not wait. Here `max_size` bounds what has not been read yet.
---@param request perigee.core.FetchRequest
---@return perigee.core.FetchStream
function M.open(request) end

return M
