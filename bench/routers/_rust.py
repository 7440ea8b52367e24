"""What smg and vllm-router share. Both descend from SGLang's router, and have its flags."""

PACKAGES = ["python3-venv"]
LEFT_OUT = {"engine_killed": "its command line cannot name an engine as a spare"}
LEFT_OUT_BY_ROUND_ROBIN = LEFT_OUT | dict.fromkeys(
    ["latency", "stream_events", "streams_held"], "it is only there for the chats' CPU"
)


def version(options, environment):
    script = f"import importlib.metadata as m; print(m.version('{environment}'))"
    return [options.environments[environment] / "bin/python", "-c", script]


def command(site, environment, program, *words):
    return [
        # Neither may look for the model's tokenizer on the network.
        *("env", "HF_HUB_OFFLINE=1"),
        site.options.environments[environment] / "bin" / program,
        *words,
        "--worker-startup-check-interval=1",
        # smg would otherwise listen on every address.
        *("--host=127.0.0.1", f"--port={site.port}"),
        *("--prometheus-host=127.0.0.1", f"--prometheus-port={site.admin_port}"),
        *("--worker-urls", *(f"http://{engine}" for engine in site.engines)),
    ]
