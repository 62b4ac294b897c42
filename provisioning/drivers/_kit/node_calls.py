"""POSIX shell by which a node calls its provider's REST API, for `EndingScripts`."""

import json
import shlex

from cloud_apis.keys import BEARER
from provisioning.drivers._kit import containers

# A bare image may lack curl or root certificates. dpkg first finishes a try that was cut short.
INSTALL_CURL = """\
command -v curl && ls /etc/ssl/certs/ca-* || {
p='curl ca-certificates'
export DEBIAN_FRONTEND=noninteractive
dpkg --configure -a
apt-get update
apt-get install -y $p || apk add $p || dnf install -y $p || yum install -y $p
}
"""
# printf is built into the shell, so these two put the key on no command line.
_CALL = """\
call() {{
printf 'header="{key_header} %s"' "$key" |
curl -fsS -m 30 -K - -H 'Content-Type: application/json' -X "$@"
}}
"""
_TRADE_KEY = r"""key=$(printf {request} |
curl -fsS -m 30 {options} {url} |
sed -n 's/.*"access_token" *: *"\([^"]*\)".*/\1/p')
[ "$key" ] || exit
"""


def with_injected_key(variable: str, commands: str) -> str:
    """Return a script whose commands can `call METHOD URL [-d JSON]` with a container's own key.

    A watchdog that was started over SSH has the container's variables from their file alone.
    """
    file = containers.ENVIRONMENT_FILE
    call = _CALL.format(key_header=BEARER)
    return f"[ ! -r {file} ] || . {file}\nkey=${variable}\n{INSTALL_CURL}{call}{commands}"


def with_sent_key(commands: str, key_header: str = BEARER) -> str:
    """Like `with_injected_key`, with the key of `EndingScripts.key`.

    The commands may begin with `token_for_client` or `token_for_key`.
    """
    call = _CALL.format(key_header=key_header)
    return f'key=$(cat "$WATCH/key") || exit\n{INSTALL_CURL}{call}{commands}'


def token_for_client(url: str, **fields: str) -> str:
    """Commands that trade an OAuth client in `key`, as ID:SECRET, for a token in its place."""
    grant = {"grant_type": "client_credentials", **fields, "client_id": "%s", "client_secret": "%s"}
    request = shlex.quote(json.dumps(grant, separators=(",", ":"))) + ' "${key%%:*}" "${key#*:}"'
    options = "-H 'Content-Type: application/json' -d @-"
    return _TRADE_KEY.format(request=request, options=options, url=url)


def token_for_key(url: str, grant_type: str) -> str:
    """The same for an API key, which goes as the field `apikey` of a form."""
    request = shlex.quote('data-urlencode="apikey=%s"') + ' "$key"'
    return _TRADE_KEY.format(request=request, options=f"-K - -d grant_type={grant_type}", url=url)
