"""vSphere: a vCenter session over pyvmomi, with time-outs, retries and typed errors."""

import os
import re
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from cloud_apis.calls import Call, logged_call
from cloud_apis.environment import RETRIES, backoff_seconds, endpoint, import_sdk, timeout_seconds
from cloud_apis.errors import (
    BadReplyError,
    CapacityError,
    CloudError,
    CredentialsError,
    NotFoundError,
    QuotaError,
    RejectedError,
    UnavailableError,
    UnreadableReplyError,
)
from cloud_apis.logs import HIDDEN, remember_secret, remember_token
from cloud_apis.page_tokens import pages
from cloud_apis.private_authority import context_trusting
from cloud_apis.retries import Interrupted, retry, spaced

PAGE_SIZE = 200
T = TypeVar("T")

# The API version to speak, by address. Finding it takes a connection, and each look is a session.
_versions: dict[str, str] = {}


class ForbiddenError(CredentialsError):
    """The user is logged in, and lacks a privilege."""


class WrongStateError(RejectedError):
    """The machine is busy with a task, or is not in a power state that allows this."""


@dataclass(frozen=True)
class Login:
    """Where a vCenter is, and how to log in to it."""

    url: str
    user: str
    password: str = field(repr=False)
    ca_file: str | None = None
    verify_certificate: bool = True

    def __post_init__(self) -> None:
        remember_secret(self.password)

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc


def find_login(
    server: str | None = None,
    user: str | None = None,
    ca_file: str | None = None,
    verify_certificate: bool = True,
) -> Login:
    """The settings, completed from the environment. Makes no call."""
    import_sdk("pyVmomi", "vsphere")
    server = server or os.environ.get("VSPHERE_SERVER", "").strip()
    user = user or os.environ.get("VSPHERE_USER", "").strip()
    for name, value in (("server", server), ("user", user)):
        if not value:
            raise CredentialsError(
                f"No vCenter {name}. Set clouds.vsphere.{name} in config.yaml, "
                f"or VSPHERE_{name.upper()}."
            )
    address = re.fullmatch(r"(?:https://)?((?:[\w.-]+|\[[\da-fA-F:]+\])(?::(\d{1,5}))?)/?", server)
    if not address or int(address[2] or 443) > 65535:
        raise CredentialsError(
            "The vCenter server must be a host name, such as vcenter.example.com or "
            "vcenter.example.com:8443, with no user, password or path."
        )
    if not (password := os.environ.get("VSPHERE_PASSWORD")):
        raise CredentialsError("No vCenter password. Set VSPHERE_PASSWORD.")
    url = endpoint("vsphere", f"https://{address[1]}")
    return Login(url, user, password, ca_file, verify_certificate)


def _tls_context(login: Login) -> ssl.SSLContext:
    try:
        ca_file = login.ca_file and os.path.expanduser(login.ca_file)
        context = context_trusting(ca_file) if ca_file else ssl.create_default_context()
    except OSError:
        raise CredentialsError(
            f"{login.ca_file} is not a readable PEM certificate. Check clouds.vsphere.ca_file."
        ) from None
    if not login.verify_certificate:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def is_whole_device(pci_address: str) -> bool:
    """Whether the address is a device's own. Its SR-IOV slices take the addresses after it."""
    return pci_address.endswith(":00.0")


def pci_addresses(vim: Any, devices: Sequence[Any]) -> list[str]:
    """The host's devices that are passed through to a machine with these virtual ones."""
    addresses = []
    for device in devices:
        if isinstance(device, vim.vm.device.VirtualPCIPassthrough):
            # Dynamic DirectPath I/O is given its address at power-on.
            assigned = getattr(device.backing, "assignedId", None)
            if address := assigned or getattr(device.backing, "id", None):
                addresses.append(address)
    return addresses


def _numbers(version: str) -> tuple[int, ...]:
    """A version such as `8.0.2` as four numbers, for comparing."""
    return (*map(int, re.findall(r"\d+", version)), 0, 0, 0)[:4]


def _words_of(fault: Any) -> str:
    """A fault's summary, and its details, which alone say why a machine did not power on."""
    details = (detail.message for detail in fault.faultMessage)
    said = dict.fromkeys(filter(None, (fault.msg, *details)))
    return " ".join(said) or type(fault).__name__


def _privileges_lacking(fault: Any) -> str:
    # Newer vCenters list them all, and may leave the older fields out.
    lacking = [(entry.privilegeIds, entry.entity) for entry in fault.missingPrivileges]
    if not lacking and fault.privilegeId:
        lacking = [([fault.privilegeId], fault.object)]
    named = (", ".join(ids) + (f" on {entity._moId}" if entity else "") for ids, entity in lacking)
    return "; ".join(named) or "the privileges in docs/providers/vsphere.md"


class VsphereClient:
    """A session, for use in a `with` block.

    Reading a managed object's attribute is a call too: do it inside `call`, or use `retrieve`.
    """

    def __init__(self, login: Login) -> None:
        self._sdk = import_sdk("pyVmomi", "vsphere")
        self._login = login
        self._stub: Any = None
        self.vim = self._sdk.vim
        self.content: Any = None

    def __enter__(self) -> Self:
        if self._login.url not in _versions:
            _versions[self._login.url] = self._common_version()
        self._connect(_versions[self._login.url])
        self.call("logging in", self._log_in)
        return self

    def _common_version(self) -> str:
        # SmartConnect asks for the server's API version with no time-out, so we ask ourselves.
        support = import_sdk("pyVmomi.VmomiSupport", "vsphere")
        self._connect(None)
        newest = _numbers(self.content.about.apiVersion)
        known = {
            _numbers(support.versionIdMap[name]): name
            for name in support.GetServiceVersions("vim25")
        }
        return known[max(numbers for numbers in known if numbers <= newest)]

    def __exit__(self, *_: object) -> None:
        with suppress(CloudError):  # an abandoned session expires by itself
            self.call("logging out", self.content.sessionManager.Logout, repeatable=False)
        self._stub.DropConnections()

    def _connect(self, version: str | None) -> None:
        if self._stub:
            self._stub.DropConnections()
        self._stub = self._sdk.SoapStubAdapter(
            url=f"{self._login.url}/sdk",
            version=version,
            sslContext=_tls_context(self._login),
            httpConnectionTimeout=timeout_seconds(),
        )
        service = self.vim.ServiceInstance("ServiceInstance", self._stub)
        self.content = self.call("connecting", service.RetrieveContent)
        if not isinstance(self.content, self.vim.ServiceInstanceContent):
            raise BadReplyError(f"{self._login.host} is not a vCenter. Check the server's name.")

    def _log_in(self) -> None:
        self._stub.cookie = ""  # a session whose reply was lost would refuse a second login
        self.content.sessionManager.Login(self._login.user, self._login.password)
        remember_token(self._stub.cookie)

    def reference(self, kind: str, identifier: str) -> Any:
        """The managed object with this type and id, such as ("HostSystem", "host-21")."""
        return getattr(self.vim, kind)(identifier, self._stub)

    def call(self, what: str, action: Callable[[], T], *, repeatable: bool = True) -> T:
        """Run `action`. Unless it is repeatable, a lost reply raises OutcomeUnknownError."""
        pauses = [retries * backoff_seconds() for retries in range(1, RETRIES)]
        with logged_call(f"vSphere: {what}") as call:
            return retry(
                lambda: self._try(what, action, call),
                on=(UnavailableError, UnreadableReplyError),
                tries=spaced(pauses if repeatable else ()),
                repeatable=repeatable,
            )

    def _try(self, what: str, action: Callable[[], T], call: Call) -> T:
        host = self._login.host

        def message(problem: str) -> str:
            return f"vSphere: {what}: {problem}. Check the network and try again."

        call.begin_try()
        try:
            result = action()
        except CloudError:
            raise
        except self._sdk.vmodl.MethodFault as fault:
            call.status = type(fault).__name__
            raise self.fault_error(what, fault) from None
        except ssl.SSLCertVerificationError as error:
            raise CredentialsError(
                f"vSphere: the certificate of {host} is not trusted ({error.verify_message}). "
                "Set clouds.vsphere.ca_file to vCenter's root certificate."
            ) from None
        except ConnectionRefusedError:
            raise UnavailableError(message(f"cannot connect to {host}")) from None
        except (OSError, HTTPException) as error:
            problem = f"no answer from {host} ({error!s:.100})"
            raise Interrupted(UnavailableError(message(problem))) from None
        except Exception:  # pyvmomi raises all kinds for a body that it cannot read
            problem = f"the reply of {host} is cut off or not SOAP; a proxy may be in the way"
            raise Interrupted(UnreadableReplyError(message(problem))) from None
        call.status = "OK"
        return result

    def fault_error(self, what: str, fault: Any) -> CloudError:
        """Our error for a fault that a call raised, or that a task ended with."""
        faults = self.vim.fault
        text = _words_of(fault).replace(self._login.password, HIDDEN)
        message = f"vSphere: {what}: {text:.500}"
        if isinstance(fault, faults.InvalidLogin):
            return CredentialsError(
                f"vCenter refused the login of {self._login.user} ({text.rstrip('.'):.200}). "
                "Check the user and VSPHERE_PASSWORD."
            )
        if isinstance(fault, faults.NotAuthenticated):
            return CredentialsError(f"{message} The session has ended. Try again.")
        if isinstance(fault, faults.NoPermission):
            return ForbiddenError(f"{message} Ask for {_privileges_lacking(fault)}.")
        if isinstance(fault, self._sdk.vmodl.fault.ManagedObjectNotFound):
            return NotFoundError(message)
        no_room = (faults.InsufficientResourcesFault, faults.NoDiskSpace, faults.NoCompatibleHost)
        device_is_taken = isinstance(fault, faults.GenericVmConfigFault) and "in use" in text
        if isinstance(fault, no_room) or device_is_taken:
            return CapacityError(message)
        if isinstance(fault, self._sdk.vmodl.fault.NotEnoughLicenses | faults.LimitExceeded):
            return QuotaError(message)
        busy = (faults.InvalidPowerState, faults.TaskInProgress, faults.MethodDisabled)
        if isinstance(fault, busy):
            return WrongStateError(message)
        return RejectedError(message)

    def retrieve(self, kind: str, paths: Sequence[str], under: Any = None) -> list[dict[str, Any]]:
        """Properties of each object of a type, by path, with the object's id under "id".

        A property that is unset, or that the user may not read, is absent.
        """
        # A page's token is good for one try, so a retry starts the list again.
        return self.call(f"listing {kind}", lambda: self._retrieve(kind, paths, under))

    def _retrieve(self, kind: str, paths: Sequence[str], under: Any) -> list[dict[str, Any]]:
        query, collector = self._sdk.vmodl.query.PropertyCollector, self.content.propertyCollector
        wanted = getattr(self.vim, kind)
        # The view ends with the session.
        view = self.content.viewManager.CreateContainerView(
            under or self.content.rootFolder, [wanted], True
        )
        members = query.TraversalSpec(type=self.vim.view.ContainerView, path="view", skip=False)
        spec = query.FilterSpec(
            objectSet=[query.ObjectSpec(obj=view, skip=True, selectSet=[members])],
            propSet=[query.PropertySpec(type=wanted, pathSet=list(paths))],
        )

        def fetch(token: str | None) -> tuple[list[Any], str | None]:
            if token:
                page = collector.ContinueRetrievePropertiesEx(token)
            else:
                options = query.RetrieveOptions(maxObjects=PAGE_SIZE)
                page = collector.RetrievePropertiesEx([spec], options)
            return (page.objects, page.token) if page else ([], None)

        return [
            {"id": found.obj._moId} | {entry.name: entry.val for entry in found.propSet}
            for page in pages("vSphere", fetch)
            for found in page
        ]
