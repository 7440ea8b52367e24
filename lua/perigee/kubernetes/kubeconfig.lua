-- Reads a cluster's address and credentials from kubeconfig files. No message repeats a secret.
local base64 = require("perigee.util.base64")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")
local url = require("perigee.util.url")
local yaml = require("perigee.util.yaml")

local M = {}

local MAX_FILE = 4 * 2 ^ 20
local USE_A_TOKEN = "give a token, a tokenFile or a client certificate, or run `kubectl proxy`"
-- What would change who the router is, or where it connects, if it were passed over.
local UNSUPPORTED = {
  user = {
    exec = "Perigee runs no credential plugin; " .. USE_A_TOKEN,
    ["auth-provider"] = "Perigee has no auth providers; " .. USE_A_TOKEN,
    username = "Kubernetes takes no passwords; " .. USE_A_TOKEN,
    as = "Perigee cannot impersonate; use that user's own credentials",
  },
  cluster = { ["proxy-url"] = "set https_proxy in the environment instead" },
}

-- A named cluster, user or context.
---@class perigee.KubeconfigItem
---@field fields table<string, any>
---@field path string of its file
---@field lines perigee.YamlLines
---@field written perigee.YamlWritten

-- Raises a problem that `M.read` returns.
---@param problem string
---@return any # never, but so that it can end an expression
local function refuse(problem)
  error({ problem = problem }, 0)
end

---@param item perigee.KubeconfigItem
---@param key string
---@param cause string
---@return any
local function refuse_key(item, key, cause)
  return refuse(("%s:%d: %s: %s"):format(item.path, item.lines(item.fields, key) or 1, key, cause))
end

-- kubectl writes "" for what is unset.
---@param item perigee.KubeconfigItem
---@param key string
---@return string?
local function text_of(item, key)
  local value = item.written(item.fields, key) or item.fields[key]
  if value ~= nil and type(value) ~= "string" then
    refuse_key(item, key, "expected text")
  end
  return value ~= "" and value or nil
end

---@param item perigee.KubeconfigItem
---@param key string names a file, relative to the kubeconfig
---@return string?
local function file_of(item, key)
  local path = text_of(item, key)
  if not path then
    return nil
  end
  local directory = path:sub(1, 1) ~= "/" and item.path:match("^.*/") or ""
  local content, problem = text.read_file(directory .. path, MAX_FILE)
  return content or refuse_key(item, key, assert(problem))
end

---@param item perigee.KubeconfigItem
---@param key string
---@return string?
local function pem_of(item, key)
  local data = text_of(item, key .. "-data")
  local pem = data and (base64.decode(data) or "") or file_of(item, key)
  if pem and not pem:find("-----BEGIN ", 1, true) then
    refuse_key(item, data and key .. "-data" or key, data and "not PEM in base64" or "not PEM")
  end
  return pem
end

---@param path string
---@return perigee.KubeconfigItem
local function read_file(path)
  local content, problem = text.read_file(path, MAX_FILE)
  local root, lines, written = yaml.parse(content or refuse(assert(problem)), path)
  if not root then
    refuse(lines --[[@as string]])
  end
  return { fields = root, path = path, lines = lines, written = written }
end

-- As for kubectl, the first file that has the name counts.
---@param files perigee.KubeconfigItem[]
---@param kind "context"|"cluster"|"user"
---@param name string
---@return perigee.KubeconfigItem
local function find(files, kind, name)
  local names = {}
  for _, file in ipairs(files) do
    local list = file.fields[kind .. "s"]
    for _, named in ipairs(type(list) == "table" and list or {}) do
      local known = type(named) == "table" and (file.written(named, "name") or named.name)
      if known == name then
        local item = tables.copy(file)
        item.fields = type(named[kind]) == "table" and named[kind] or {}
        for _, key in ipairs(tables.sorted_keys(UNSUPPORTED[kind] or {})) do
          if (item.fields[key] or "") ~= "" then
            refuse_key(item, key, UNSUPPORTED[kind][key])
          end
        end
        return item
      end
      names[#names + 1] = type(known) == "string" and known or nil
    end
  end
  local hint = suggest.hint(name, names)
  return refuse(("%s has no %s %s%s"):format(files[1].path, kind, text.quote(name), hint))
end

---@param cluster perigee.KubeconfigItem
---@return perigee.KubeAccess
local function read_cluster(cluster)
  local server, cause = url.parse(text_of(cluster, "server") or "")
  if not server then
    refuse_key(cluster, "server", assert(cause))
  end
  ---@cast server perigee.Url
  local access = {
    server = server.url,
    authorities = pem_of(cluster, "certificate-authority"),
    insecure = cluster.fields["insecure-skip-tls-verify"] == true,
    no_proxy = url.is_loopback(server.host),
  }
  local name = server.tls and text_of(cluster, "tls-server-name")
  if name and not url.is_host(name) then
    refuse_key(cluster, "tls-server-name", "not a host name")
  elseif name then
    access.server = "https://" .. url.authority(name, server.port) .. server.prefix
    access.connect_to = url.authority(server.host, server.port)
  end
  return access
end

---@param user perigee.KubeconfigItem
---@param access perigee.KubeAccess is added to
local function read_user(user, access)
  local from_file = file_of(user, "tokenFile")
  local token = from_file or text_of(user, "token")
  access.token = token and text.trim(token)
  if token and not access.token:find("^%g+$") then
    refuse_key(user, from_file and "tokenFile" or "token", "expected one word")
  end
  access.certificate = pem_of(user, "client-certificate")
  access.private_key = pem_of(user, "client-key")
  if (access.certificate == nil) ~= (access.private_key == nil) then
    refuse_key(user, "client-certificate", "it and client-key go together")
  end
end

---@param paths string[]
---@param context_name? string
---@return perigee.KubeAccess
local function read(paths, context_name)
  local files = {}
  for i, path in ipairs(paths) do
    files[i] = read_file(path)
    context_name = context_name or text_of(files[i], "current-context")
  end
  context_name = context_name or refuse(paths[1] .. " has no current-context; give --k8s-context")
  local context = find(files, "context", context_name)
  local cluster_name = text_of(context, "cluster") or refuse_key(context, "cluster", "missing")
  local access, user_name =
    read_cluster(find(files, "cluster", cluster_name)), text_of(context, "user")
  if user_name then
    read_user(find(files, "user", user_name), access)
  end
  access.context = context_name
  return access
end

---@param paths string[]
---@param context_name? string the current one, if nil
---@return perigee.KubeAccess? access
---@return string? problem
function M.read(paths, context_name)
  local ok, result = pcall(read, paths, context_name)
  if ok then
    return result
  end
  ---@cast result any
  return nil, type(result) == "table" and result.problem or error(result, 0)
end

return M
