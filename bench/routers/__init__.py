"""One file for each router. The first line of its docstring appears in --help. It defines:

PACKAGES          the Debian packages that it needs
version(options)  a command that prints its version, or None
command(site)     a command that serves in the foreground with one worker; see driver.rig.Site

And, where they apply:

checked(server)   a `with` block around each round, which fails if it was not a fair one
ENVIRONMENT       its file in requirements/, which run.sh installs as options.environments[...]
IS_RUST           it competes for "the fastest Rust router"
LEFT_OUT          for each load that it takes no part in, the reason
"""
