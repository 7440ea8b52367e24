# Each flag of perigee(1) is a key here. After a change: systemctl restart perigee
# Every user can read this file, so put keys in /etc/perigee/environment, with mode 600.

# 0.0.0.0 serves other machines too.
host: 127.0.0.1
port: 8001

backends:
  - http://127.0.0.1:8000

# Policies and plugins, which reload when they change. For a first one:
#   perigee new my_policy /etc/perigee/scripts
script_dir: scripts
# routing_logic: my_policy

# Where state is kept. The service can write nowhere but in /var/lib/perigee.
file_storage_path: /var/lib/perigee/batches
semantic_cache_dir: /var/lib/perigee/semantic_cache
# enable_batch_api: true

# The dashboard and the admin API, on loopback.
# admin_port: 8002
