-- The router's options. This table alone defines the flags, --help, the keys of the configuration
-- file, the PERIGEE_* variables, docs/flags.md and the class perigee.Settings. After a change, run
--   build/perigee lua lua/perigee/options/generate.lua
local backends = require("perigee.options.backends")
local cpus = require("perigee.options.cpus")
local redis = require("perigee.options.redis")
local split = require("perigee.options.split")
local url = require("perigee.util.url")

-- `unavailable` marks an option whose feature does not exist yet. Giving the option then "fails"
-- or is "ignored"; a list names the choices that fail. Delete the field to switch it on.
---@class perigee.RouterOption: perigee.Option
---@field unavailable? "fails"|"ignored"|string[]
---@field instead? string why an unavailable option never applies here, and what to use
---@field also_variable? string is read before the option's PERIGEE_* variable
---@field check? fun(settings: perigee.Settings): string? returns what is wrong with a given value

local MAX_DEFAULT_WORKERS = 8
local MILLION = 1000000
local MONTH = "720h"
local NO_LMCACHE = "Perigee reads vLLM's KV events (--precise), not an LMCache controller"
local NO_SENTRY = "nothing is sent to Sentry; use --log-format json and --otel-endpoint"

---@return integer
local function default_workers()
  return math.min(cpus.count(), MAX_DEFAULT_WORKERS)
end

---@param settings perigee.Settings
---@return string?
local function check_admin_port(settings)
  if settings.admin_port ~= 0 and settings.admin_port == settings.port then
    return "must differ from --port"
  end
end

---@param settings perigee.Settings
---@return string?
local function check_admin_host(settings)
  if not settings.admin_key and not url.is_loopback(settings.admin_host) then
    return settings.admin_host .. " is not a loopback address, so --admin-key is required"
  end
end

---@param settings perigee.Settings
---@return string?
local function check_log_stats_interval(settings)
  if (settings.log_stats or settings.log_stats_aggregate) and settings.log_stats_interval <= 0 then
    return "must be above 0 with --log-stats" .. (settings.log_stats and "" or "-aggregate")
  end
end

---@param settings perigee.Settings
---@return string?
local function check_access_log_notes(settings)
  if settings.access_log_notes and not settings.access_log then
    return "needs --access-log"
  end
end

---@param settings perigee.Settings
---@return string?
local function check_root_path(settings)
  if (settings.root_path or ""):find("[%c ?#]") then
    return "expected a path such as /llm, with no space, ? or #"
  end
end

-- stylua: ignore
---@type perigee.RouterOption[]
return {
  { section = "Serving",
    name = "config", type = "path", placeholder = "FILE",
    help = "read options and backends from a YAML or JSON file" },
  { name = "dynamic-config-yaml", type = "path", placeholder = "FILE",
    help = "such a file that wins over the flags, and is applied again whenever it changes" },
  { name = "dynamic-config-json", type = "path", placeholder = "FILE",
    help = "the same; either flag takes either format" },
  { name = "host", type = "host", default = "0.0.0.0", baseline = true,
    help = "the address to listen on" },
  { name = "port", type = "integer", default = 8001, min = 0, max = 65535, baseline = true,
    help = "the port to listen on; 0 takes any free one" },
  { name = "root-path", type = "string", placeholder = "PATH", check = check_root_path,
    help = "a prefix under which the routes are served too, for a proxy that keeps it" },
  { name = "workers", type = "integer", min = 1, max = 64, default = default_workers,
    default_help = "the CPUs that affinity and the cgroup allow, at most " .. MAX_DEFAULT_WORKERS,
    help = "threads that serve requests" },
  { name = "log-level", type = "choice", placeholder = "LEVEL", default = "info", baseline = true,
    choices = { "critical", "error", "warning", "info", "debug", "trace" },
    help = "the lowest level that is logged" },
  { name = "log-format", type = "choice", placeholder = "FORMAT", choices = { "text", "json" },
    default = "text",
    help = "json makes each line of the log one object" },
  { name = "debug-headers", type = "switch",
    help = "add x-perigee-backend and x-perigee-policy to answers" },

  { section = "Access",
    name = "tls-cert-file", type = "path", placeholder = "FILE", default_help = "plain HTTP",
    help = "serve TLS with this certificate and its chain, in PEM; reloaded when it changes" },
  { name = "tls-key-file", type = "path", placeholder = "FILE",
    default_help = "the certificate's file",
    help = "its private key, in PEM" },
  { name = "api-key", type = "secret",
    help = "the key that clients need; prefer PERIGEE_API_KEY, since other users can see flags" },
  { name = "api-key-file", type = "path", placeholder = "FILE",
    help = "such keys, one on each line; reloaded when it changes" },
  { name = "key-file", type = "path", placeholder = "FILE",
    help = "keys with names and labels for scripts, in YAML or JSON; reloaded when it changes" },
  { name = "cors-origins", type = "list", placeholder = "ORIGIN,ORIGIN", default_help = "off",
    help = "the sites whose pages may call the router, or * for all" },

  { section = "Backends",
    name = "service-discovery", type = "choice", default = "static", baseline = true,
    choices = { "static", "k8s", "external-only", "none" },
    help = "how backends are found; none leaves it to scripts and the admin API" },
  { name = "static-backends", type = "list", placeholder = "URL,URL", baseline = true,
    help = "the engines' base URLs; repeat a URL to give it several models" },
  { name = "static-models", type = "list", placeholder = "MODEL,MODEL", baseline = true,
    default_help = "ask each engine's /v1/models",
    help = "the model of each URL, in the same order" },
  { name = "static-model-labels", type = "list", placeholder = "LABEL,LABEL",
    help = "the label `model` of each URL, in the same order" },
  { name = "default-model", type = "string", placeholder = "MODEL",
    default_help = "the only model, if there is just one",
    help = "the model of a request that names none" },
  { name = "static-model-types", type = "list", placeholder = "TYPE,TYPE",
    help = "the type of each URL's model, in the same order, for the checks of models" },
  { name = "static-aliases", type = "aliases",
    help = "other names for models; write ALIAS=MODEL if a name has a colon" },
  { name = "external-providers-config", type = "path", placeholder = "FILE",
    help = "production-stack's file of hosted APIs, which become backends" },
  { name = "engine-kind", type = "choice", placeholder = "KIND", choices = backends.ENGINE_KINDS,
    default = "auto",
    help = "what engine the backends are" },
  { name = "backend-capacity", type = "integer", min = 1, max = 1000 * MILLION,
    default_help = "no limit",
    help = "requests in flight on each backend that has no capacity of its own" },
  { name = "engine-api-key", type = "secret", also_variable = "VLLM_API_KEY",
    help = "the key for the router's own calls to engines, and for requests if it checks keys" },
  { name = "backend-ca-file", type = "path", placeholder = "FILE",
    help = "extra certificate authorities for https backends, in PEM" },

  { section = "Health and draining",
    name = "health-check-interval", type = "time", default = 5, min = 0, max = MONTH,
    help = "time between checks of each backend's /health; 0 for none" },
  { name = "health-check-timeout", type = "time", default = 5, above = 0, max = MONTH,
    help = "time for one check" },
  { name = "health-check-failures", type = "integer", default = 2, min = 1, max = 1000,
    help = "failed checks in a row that eject a backend" },
  { name = "health-check-passes", type = "integer", default = 1, min = 1, max = 1000,
    help = "passed checks in a row that bring it back" },
  { name = "backend-health-check-timeout-seconds", type = "time", above = 0, max = MONTH,
    help = "production-stack's name for --health-check-timeout" },
  { name = "static-backend-health-checks", type = "switch",
    help = "also check each model that has a type, with a tiny real request" },
  { name = "static-backend-health-check-interval", type = "time", default = 60, above = 0,
    max = MONTH,
    help = "time between the checks of a model" },
  { name = "static-backend-health-check-timeout-seconds", type = "time", default = 10, above = 0,
    max = MONTH,
    help = "time for one of them" },
  { name = "eject-after", type = "integer", default = 3, min = 0, max = MILLION,
    help = "broken answers in a row that eject a backend; with 0, only checks eject" },
  { name = "slow-start", type = "time", default = 10, min = 0, max = MONTH,
    help = "time in which a backend that is back grows to its full share" },
  { name = "drain-delay", type = "time", default = 3, min = 0, max = MONTH,
    help = "after SIGTERM, how long /health fails while new requests are still served" },
  { name = "drain-timeout", type = "time", default = 25, min = 0, max = MONTH,
    help = "after that, how long open requests have to finish" },

  { section = "Retries and resuming",
    name = "max-attempts", type = "integer", default = 3, min = 1, max = 100,
    help = "backends that a request tries before its first output" },
  { name = "max-instance-failover-reroute-attempts", type = "integer", min = 0, max = 99,
    help = "production-stack's name for --max-attempts, less the first" },
  { name = "retry-backoff", type = "time", default = 0.02, min = 0, max = 60,
    help = "the longest pause before the first retry; it doubles for each further one" },
  { name = "retry-budget", type = "number", default = 0.2, min = 0, max = 100,
    help = "retries of all requests together, as a share of the requests" },
  { name = "retry-floor", type = "number", default = 10, min = 0, max = MILLION,
    help = "retries each second that are allowed on top of that" },
  { name = "no-recompute", type = "switch",
    help = "leave out the bundled plugin that resumes broken streams" },
  { name = "no-token-ids", type = "switch",
    help = "never ask an engine for token ids, and resume by text alone" },

  { section = "Routing and scripts",
    name = "routing-logic", type = "string", placeholder = "NAME", baseline = true,
    default_help = "`adaptive`",
    help = "the policy: a bundled one, or one in the script directory" },
  { name = "model-policy", type = "map", placeholder = "MODEL=NAME", repeatable = true,
    help = "the policy for one model" },
  { name = "shadow-policy", type = "string", placeholder = "NAME",
    help = "a policy that decides beside the live one, without effect, to compare the two" },
  { name = "session-key", type = "string", placeholder = "HEADER", baseline = true,
    help = "the request header that names a session, for `session` and `adaptive`" },
  { name = "prefix-min-match-length", type = "integer", min = 0, max = 1e9,
    help = "for the prefixaware policy: the fewest characters that count as a match" },
  { name = "script-dir", type = "path", placeholder = "DIR",
    help = "your policies and plugins, reloaded when they change" },
  { name = "set", type = "script_options", repeatable = true,
    help = "an option of a script" },
  { name = "no-rollback", type = "switch",
    help = "keep reloaded scripts even if nearly all of their first requests fail" },
  { name = "script-timeout-ms", type = "integer", default = 50, min = 1, max = MILLION,
    help = "milliseconds of CPU that one handler call may use" },
  { name = "script-wait-timeout", type = "time", default = 60, above = 0, max = MONTH,
    help = "how long one handler call may spend in sleep, http and subrequest" },
  { name = "script-memory-mb", type = "integer", default = 256, min = 1, max = MILLION,
    help = "MiB of Lua memory for each thread" },
  { name = "shared-memory-mb", type = "integer", default = 64, min = 1, max = MILLION,
    help = "MiB for perigee.shared" },
  { name = "script-trusted", type = "switch",
    help = "run scripts compiled, without the sandbox or the CPU and memory limits" },

  { section = "Replicas",
    name = "redis-url", type = "secret", placeholder = "URL", check = redis.check,
    help = "share limits, pins, load and prefixes: redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DB]" },
  { name = "redis-namespace", type = "string", placeholder = "NAME", default = "perigee",
    help = "replicas share only with those of the same name" },
  { name = "redis-interval", type = "time", default = 0.02, above = 0, max = "250ms",
    help = "the pause between a replica's exchanges with Redis" },

  { section = "Disaggregation",
    name = "disaggregation", type = "choice", placeholder = "PROTOCOL", choices = split.PROTOCOLS,
    default_help = "off",
    help = "how a prefill engine hands a request to a decode engine" },
  { name = "static-roles", type = "list", placeholder = "ROLE,ROLE",
    help = "the role of each URL, in the same order: encode, prefill, decode or both" },
  { name = "role-label", type = "string", placeholder = "NAME", default = "perigee/role",
    help = "the label of a backend or a pod that gives its role" },
  { name = "prefill-model-labels", type = "list", placeholder = "LABEL,LABEL",
    help = "backends whose label `model` is one of these prefill" },
  { name = "decode-model-labels", type = "list", placeholder = "LABEL,LABEL",
    help = "backends whose label `model` is one of these decode" },
  { name = "split-min-tokens", type = "integer", default = 256, min = 0, max = 1e9,
    help = "a prompt with fewer uncached tokens goes to a backend that can do both" },
  { name = "handoff-timeout", type = "time", default = 300, above = 0, max = MONTH,
    help = "time for a request's encode and prefill stages; past it, 504" },
  { name = "bootstrap-port", type = "integer", default = 8998, min = 1, max = 65535,
    help = "for sglang: the port of each prefill engine's bootstrap service" },
  { name = "no-disagg-request-id", type = "switch",
    help = "for trtllm: leave out disagg_request_id, which older builds refuse" },
  { name = "metaserver-host", type = "host", default = "127.0.0.1",
    help = "for layerwise: the address that decode engines call back; keep clients from it" },
  { name = "metaserver-port", type = "integer", default = 12000, min = 0, max = 65535,
    help = "its port; 0 takes any free one" },
  { name = "metaserver-url", type = "string", placeholder = "URL",
    default_help = "that address and port",
    help = "what the engines are told to call" },

  { section = "Precise mode",
    name = "precise", type = "switch",
    help = "know vLLM's caches from its KV events; --routing-logic kvaware implies it" },
  { name = "kv-events-port", type = "integer", default = 5557, min = 1, max = 65535,
    help = "where each backend's host publishes those events" },
  { name = "kv-replay-port", type = "integer", min = 1, max = 65535, default_help = "no replay",
    help = "where it sends again those that were missed" },
  { name = "kv-ranks", type = "integer", default = 1, min = 1, max = 1024,
    help = "data-parallel ranks in each backend; each adds its number to both ports" },
  { name = "tokenize-timeout", type = "time", default = 0.5, above = 0, max = 60,
    help = "how long a request waits for its token ids; past it, the estimate serves" },
  { name = "precise-index-size", type = "size", default = "256MiB", min = 0, max = "1024GiB",
    help = "memory for the engines' blocks, and as much again for requests' token ids" },
  { name = "kv-aware-threshold", type = "integer", unavailable = "ignored",
    instead = NO_LMCACHE,
    help = "production-stack's; here the policy weighs a match against the load" },
  { name = "lmcache-controller-port", type = "integer", unavailable = "ignored",
    instead = NO_LMCACHE,
    help = "production-stack's; there is no LMCache controller" },
  { name = "lmcache-controller-reply-port", type = "integer", unavailable = "ignored",
    instead = NO_LMCACHE, help = "likewise" },
  { name = "lmcache-controller-heartbeat-port", type = "integer", unavailable = "ignored",
    instead = NO_LMCACHE, help = "likewise" },
  { name = "lmcache-health-check-interval", type = "integer", unavailable = "ignored",
    instead = NO_LMCACHE, help = "likewise" },
  { name = "lmcache-worker-timeout", type = "integer", unavailable = "ignored",
    instead = NO_LMCACHE, help = "likewise" },

  { section = "Admin API",
    name = "admin-port", type = "integer", min = 0, max = 65535, default_help = "off",
    check = check_admin_port,
    help = "the port of the admin API; 0 takes any free one" },
  { name = "admin-host", type = "host", default = "127.0.0.1", check = check_admin_host,
    help = "the admin API's address; one that is not loopback needs --admin-key" },
  { name = "admin-key", type = "secret",
    help = "the admin API's key; prefer PERIGEE_ADMIN_KEY, since other users can see flags" },

  { section = "Limits",
    name = "max-head-size", type = "size", default = "64KiB", min = 256, max = "16MiB",
    help = "a request's line and headers; past it, 431" },
  { name = "head-timeout", type = "time", default = 10, above = 0, max = MONTH,
    help = "time to receive a request's line and headers; past it, 408" },
  { name = "max-body-size", type = "size", default = "64MiB", min = 1, max = "2GiB",
    help = "a request's body; past it, 413" },
  { name = "max-json-depth", type = "integer", default = 256, min = 1, max = 1024,
    help = "nesting in a body; past it, 400" },
  { name = "body-timeout", type = "time", default = 60, above = 0, max = MONTH,
    help = "time without a byte of a body; past it, 408" },
  { name = "max-buffered-size", type = "size", default = "1GiB", min = 1,
    help = "all buffered bodies together; past it, 503" },
  { name = "max-event-size", type = "size", default = "16MiB", min = 1, max = "2GiB",
    help = "one event of a stream; past it, the leg fails" },
  { name = "max-ledger-size", type = "size", default = "8MiB", min = 0, max = "2GiB",
    help = "one stream's token ids and text; past it, the stream cannot be resumed" },
  { name = "max-ledgers-size", type = "size", default = "512MiB", min = 0,
    help = "the same, for all streams together" },
  { name = "max-unsent-size", type = "size", default = "256KiB", min = 1, max = "2GiB",
    help = "output that a client has not yet read; past it, the backend is paused" },
  { name = "connect-timeout", type = "time", default = 5, above = 0, max = MONTH,
    help = "time to connect to a backend; past it, the leg fails" },
  { name = "stream-timeout", type = "time", default = 120, above = 0, max = MONTH,
    help = "silence within a stream; past it, the leg fails" },
  { name = "first-token-timeout", type = "time", default = 0, min = 0, max = MONTH,
    help = "time to the first token, 0 for no limit; past it, 504" },
  { name = "request-timeout", type = "time", default = 0, min = 0, max = MONTH,
    help = "time for a whole request, 0 for no limit; past it, 504" },
  { name = "keepalive-timeout", type = "time", default = 75, above = 0, max = MONTH,
    help = "how long an idle client connection stays open" },
  { name = "send-timeout", type = "time", default = 120, above = 0, max = MONTH,
    help = "how long a client may read nothing before it is disconnected" },
  { name = "max-queue", type = "integer", default = 1024, min = 0, max = MILLION,
    help = "requests that may wait in the router" },
  { name = "queue-timeout", type = "time", default = 30, above = 0, max = MONTH,
    help = "how long a request may wait in the router" },
  { name = "prefix-index-size", type = "size", default = "128MiB", min = 0, max = "64GiB",
    help = "memory for knowing which backend has which prefix; past it, the oldest are forgotten" },
  { name = "engine-cache-tokens", type = "integer", default = 500000, min = 0, max = 1e12,
    help = "the size of a prefix cache whose engine does not report it" },
  { name = "max-detached-legs", type = "integer", default = 256, min = 0, max = MILLION,
    help = "legs in flight that no client waits for, such as mirrored requests" },

  { section = "Statistics",
    name = "request-stats-window", type = "time", default = 60, above = 0, max = MONTH,
    baseline = true,
    help = "the window of each backend's request rate and latencies" },
  { name = "max-metric-series", type = "integer", default = 10000, min = 1, max = MILLION,
    help = "series of one metric; further label values share one" },
  { name = "request-history", type = "integer", default = 1000, min = 0, max = 100000,
    help = "how many of the last requests the admin API keeps" },
  { name = "perf-metrics-max-requests", type = "integer", default = 0, min = 0, max = 100000,
    help = "how many split requests are kept for /perf_metrics; 0 turns it off" },
  { name = "no-stream-usage", type = "switch",
    help = "never ask an engine for a stream's usage, and estimate its tokens instead" },
  { name = "engine-stats-interval", type = "time", default = 1, above = 0, max = MONTH,
    baseline = true,
    help = "time between readings of the engines' metrics" },
  { name = "log-stats", type = "switch", baseline = true,
    help = "log each backend's statistics, and the fleet's" },
  { name = "log-stats-aggregate", type = "switch",
    help = "log the fleet's statistics alone" },
  { name = "log-stats-interval", type = "time", default = 10, check = check_log_stats_interval,
    baseline = true,
    help = "time between logs of the statistics, and between calls of on_stats" },

  { section = "Access log and traces",
    name = "access-log", type = "switch",
    help = "log a line for each request, whatever --log-level is" },
  { name = "access-log-notes", type = "switch", check = check_access_log_notes,
    help = "add the scripts' notes to those lines" },
  { name = "record-trace", type = "path", placeholder = "FILE",
    help = "append each request's lengths and hashes, never its text, for perigee simulate" },
  { name = "max-recording-size", type = "size", default = "1GiB", min = 1,
    help = "that file's size; past it, requests are left out" },
  { name = "otel-endpoint", type = "string", placeholder = "URL", default_help = "off",
    help = "send traces to this OTLP/HTTP collector, such as otel-collector:4318" },
  { name = "otel-secure", type = "switch",
    help = "use TLS for an --otel-endpoint that has no scheme" },
  { name = "otel-ca-file", type = "path", placeholder = "FILE",
    help = "extra certificate authorities for the collector, in PEM" },
  { name = "otel-headers", type = "secret", placeholder = "NAME=VALUE,...",
    help = "headers for the collector, percent-encoded; prefer PERIGEE_OTEL_HEADERS for a key" },
  { name = "otel-service-name", type = "string", placeholder = "NAME", default = "vllm-router",
    help = "the service's name in traces" },
  { name = "otel-resource-attributes", type = "string", placeholder = "NAME=VALUE,...",
    help = "more attributes of the service, percent-encoded" },
  { name = "otel-sample-ratio", type = "number", default = 1, min = 0, max = 1,
    help = "the share of requests to trace, of those that bring no traceparent" },
  { name = "otel-interval", type = "time", default = 1, above = 0, max = MONTH,
    help = "how long spans wait for a batch to fill" },
  { name = "otel-timeout", type = "time", default = 10, above = 0, max = MONTH,
    help = "time for one attempt to send a batch" },

  { section = "Kubernetes",
    name = "k8s-namespace", type = "string", placeholder = "NAME", default = "default",
    baseline = true,
    help = "the namespace of the engines' pods" },
  { name = "k8s-label-selector", type = "string", placeholder = "SELECTOR", default = "",
    baseline = true,
    help = "which pods or Services are engines" },
  { name = "k8s-port", type = "integer", default = 8000, min = 1, max = 65535,
    baseline = true,
    help = "the engines' port" },
  { name = "k8s-service-discovery-type", type = "choice", placeholder = "TYPE",
    choices = { "pod-ip", "service-name" }, default = "pod-ip",
    help = "whether a backend is a pod or a Service" },
  { name = "k8s-watcher-timeout-seconds", type = "time", default = 0, min = 0, max = MONTH,
    help = "how long one watch lasts, which bounds how long a lost one goes unnoticed; 0 for 60" },
  { name = "kubeconfig", type = "path", placeholder = "FILE",
    default_help = "the pod's account, else `KUBECONFIG`, else `~/.kube/config`",
    help = "the cluster's address and credentials" },
  { name = "k8s-context", type = "string", placeholder = "NAME", default_help = "the current one",
    help = "which of the kubeconfig's contexts to use" },
  { name = "k8s-service-account-dir", type = "path", placeholder = "DIR",
    default = "/var/run/secrets/kubernetes.io/serviceaccount",
    help = "where a pod has its token, ca.crt and namespace" },

  { section = "Python and Sentry",
    name = "callbacks", type = "string", placeholder = "OBJECT", unavailable = "fails",
    instead = "Python callbacks cannot run here; write pre_request as a plugin's on_request,"
      .. " and post_request as its on_finish, in --script-dir (see docs/migrating.md)",
    help = "production-stack's; write a plugin instead" },
  { name = "request-rewriter", type = "choice", choices = { "noop" }, default = "noop",
    help = "production-stack's; to rewrite requests, write a plugin" },
  { name = "sentry-dsn", type = "secret", placeholder = "DSN", unavailable = "ignored",
    instead = NO_SENTRY, help = "production-stack's; nothing is sent to Sentry" },
  { name = "sentry-traces-sample-rate", type = "number", min = 0, max = 1, unavailable = "ignored",
    instead = "use --otel-sample-ratio", help = "likewise" },
  { name = "sentry-profile-session-sample-rate", type = "number", min = 0, max = 1,
    unavailable = "ignored", instead = NO_SENTRY, help = "likewise" },

  { section = "Files and batches",
    name = "enable-batch-api", type = "switch", baseline = true, unavailable = "fails",
    help = "serve /v1/files and /v1/batches" },
  { name = "file-storage-class", type = "choice", choices = { "local_file" },
    default = "local_file", baseline = true, unavailable = "ignored",
    help = "how files are stored" },
  { name = "file-storage-path", type = "path", placeholder = "DIR", default = "/tmp/vllm_files",
    baseline = true, unavailable = "ignored",
    help = "where files are stored" },
  { name = "batch-processor", type = "choice", choices = { "local" }, default = "local",
    baseline = true, unavailable = "ignored",
    help = "what runs batches" },

  { section = "Semantic cache",
    name = "feature-gates", type = "gates", choices = { "SemanticCache" },
    also_variable = "VLLM_FEATURE_GATES", baseline = true, unavailable = { "SemanticCache" },
    help = "switch features on or off" },
  { name = "semantic-cache-model", type = "string", placeholder = "MODEL",
    default = "all-MiniLM-L6-v2", baseline = true, unavailable = "ignored",
    help = "the model that embeds prompts" },
  { name = "semantic-cache-dir", type = "path", placeholder = "DIR", default = "semantic_cache",
    baseline = true, unavailable = "ignored",
    help = "where the cache is stored" },
  { name = "semantic-cache-threshold", type = "number", default = 0.95,
    baseline = true, unavailable = "ignored",
    help = "the lowest similarity that is a hit" },
}
