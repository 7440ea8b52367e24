-- Where the API server is, and how to prove who we are: as a pod, or by a kubeconfig.
local kubeconfig = require("perigee.kubernetes.kubeconfig")
local text = require("perigee.util.text")
local url = require("perigee.util.url")

local M = {}

local MAX_FILE = 2 ^ 20
local NONE = "no credentials for Kubernetes: this is not a pod (KUBERNETES_SERVICE_HOST is unset), "
  .. "and there is no kubeconfig; give --kubeconfig FILE"

---@class perigee.KubeAccess
---@field server string a base URL
---@field token? string
---@field authorities? string this and the next five are as in perigee.core.FetchRequest
---@field certificate? string
---@field private_key? string
---@field insecure? boolean
---@field connect_to? string
---@field no_proxy boolean
---@field context? string of a kubeconfig
---@field own_namespace? string of the router's pod

---@param directory string
---@param env table<string, string>
---@return perigee.KubeAccess? access
---@return string? problem
local function read_service_account(directory, env)
  local port = tonumber(env.KUBERNETES_SERVICE_PORT or "") or 443
  local server, cause = url.parse("https://" .. url.authority(env.KUBERNETES_SERVICE_HOST, port))
  if not server then
    return nil, "KUBERNETES_SERVICE_HOST: " .. cause
  end
  local read = {}
  for _, name in ipairs({ "token", "ca.crt", "namespace" }) do
    local content, problem = text.read_file(directory .. "/" .. name, MAX_FILE)
    if not content then
      return nil, problem .. "; the pod needs automountServiceAccountToken: true"
    end
    read[name] = text.trim(content)
  end
  if not read.token:find("^%g+$") then
    return nil, directory .. "/token holds no token"
  end
  return {
    server = server.url,
    token = read.token,
    authorities = read["ca.crt"] .. "\n",
    own_namespace = read.namespace,
    no_proxy = true,
  }
end

-- Those that exist, of KUBECONFIG's files or else of kubectl's default.
---@param env table<string, string>
---@return string[]
local function find_kubeconfigs(env)
  local paths, listed = {}, env.KUBECONFIG or ""
  for path in (listed ~= "" and listed or (env.HOME or "") .. "/.kube/config"):gmatch("[^:]+") do
    local file = io.open(path)
    paths[#paths + 1] = file and file:close() and path or nil
  end
  return paths
end

-- Tokens and certificates are rotated, so the result reads their files again at each call. While
-- those cannot be read it gives the last good ones.
---@param settings perigee.Settings
---@param env table<string, string>
---@return (fun(): perigee.KubeAccess)? current
---@return string? problem
function M.open(settings, env)
  local is_pod = (env.KUBERNETES_SERVICE_HOST or "") ~= "" and not settings.kubeconfig
  local paths = settings.kubeconfig and { settings.kubeconfig } or find_kubeconfigs(env)
  local context = settings.k8s_context
  local function read()
    if is_pod then
      return read_service_account(settings.k8s_service_account_dir, env)
    end
    return kubeconfig.read(paths, context)
  end
  if not is_pod and not paths[1] then
    return nil, NONE
  end
  local access, problem = read()
  if not access then
    return nil, problem
  end
  context = access.context -- `kubectl config use-context` must not move a running router
  return function()
    access = read() or access
    return access
  end
end

return M
