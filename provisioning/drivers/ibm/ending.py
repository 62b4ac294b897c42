"""The calls by which an instance stops or deletes itself, with the key that it was sent."""

from urllib.parse import urlencode

from cloud_apis.ibm.vpc import IAM_URL, KEY_GRANT, VERSION, VpcClient, regional_url
from provisioning.driver import EndingScripts
from provisioning.drivers._kit.node_calls import token_for_key, with_sent_key

_GET_TOKEN = token_for_key(f"{IAM_URL}/identity/token", KEY_GRANT)


def scripts(region: str | None, key: str) -> EndingScripts:
    instance = f"{regional_url(VpcClient.url, region)}/instances/${{NODE_ID:?}}"
    query = urlencode(VERSION)
    stop = f"""call POST "{instance}/actions?{query}" -d '{{"type":"stop"}}'"""
    delete = f'call DELETE "{instance}?{query}"'
    return EndingScripts(with_sent_key(_GET_TOKEN + stop), with_sent_key(_GET_TOKEN + delete), key)
