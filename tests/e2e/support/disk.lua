-- A small disk of one process's own, which a test can fill. It is a tmpfs where the system allows a
-- mount namespace, and otherwise a limit on the size of the process's files.
local e2e = require("support")

local Disk = {}
Disk.__index = Disk

Disk.is_real = os.execute("unshare -rm mount -t tmpfs none /tmp 2>/dev/null") == 0

local MOUNT = 'mount -t tmpfs -o size=%dm none "$0" || exit; '
local LOG = ': >"$0/log"; tail -c +1 -f -s 0.05 --pid=$$ "$0/log" >&2 & exec 2>>"$0/log"; '

-- `path` is where it is, and `through` is for `e2e.router`. With `has_log`, the process's log is a
-- file on it, which its `stderr` follows.
function Disk.new(mib, has_log)
  local path = e2e.directory().path
  local script = (Disk.is_real and MOUNT:format(mib) or "") .. (has_log and LOG or "")
  local through = { "unshare", "-rm", "sh", "-c", script .. 'exec "$@"', path }
  through = Disk.is_real and through or { unpack(through, 3) }
  return setmetatable({ path = path, through = through, mib = mib }, Disk)
end

-- The path at which a test finds the file.
function Disk:file(process, name)
  return ("/proc/%d/root%s/%s"):format(process.pid, self.path, name)
end

local function limit_files(process, size)
  assert(e2e.process({ "prlimit", "--pid", process.pid, "--fsize=" .. size }):wait_exit() == 0)
end

-- As another program would.
function Disk:fill(process)
  if not Disk.is_real then
    return limit_files(process, "1:")
  end
  local filler = assert(io.open(self:file(process, "filler"), "a"))
  assert(not filler:write(("x"):rep((self.mib + 1) * 2 ^ 20)), "the disk is larger than it says")
  filler:close()
end

function Disk:free(process)
  if not Disk.is_real then
    return limit_files(process, "unlimited:")
  end
  assert(os.remove(self:file(process, "filler")))
end

return Disk
