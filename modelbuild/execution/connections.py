"""HTTP connections, for the team's cache and for downloads."""

import ssl
from http.client import HTTPException
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import exceptions

RETRIES = urllib3.Retry(
    total=None,
    connect=1,
    read=3,
    status=3,
    other=0,
    redirect=10,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.1,
    raise_on_status=False,
)
FAILURES = (exceptions.HTTPError, HTTPException, OSError, ValueError)

_KEPT_CONNECTIONS = 64


def connections(url: SplitResult, timeout: float, *, direct: bool = False) -> urllib3.PoolManager:
    """Returns a pool that goes through the proxy that the environment names for this URL, unless it is `direct`."""
    proxy = getproxies().get(url.scheme)
    if direct or not proxy or proxy_bypass(address(url)):
        return urllib3.PoolManager(maxsize=_KEPT_CONNECTIONS, timeout=timeout)
    named = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    headers = {f"Proxy-{name}": value for name, value in login(named).items()}
    location = f"{named.scheme}://{address(named)}"
    return urllib3.ProxyManager(location, proxy_headers=headers, maxsize=_KEPT_CONNECTIONS, timeout=timeout)


def address(url: SplitResult) -> str:
    """Returns the host and port, with no login."""
    return url.netloc.rpartition("@")[2]


def login(url: SplitResult) -> dict[str, str]:
    """Returns the header for a URL's `user:password@`, if it has one."""
    if not url.username and not url.password:
        return {}
    given = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return {"Authorization": urllib3.make_headers(basic_auth=given.encode().decode("latin-1"))["authorization"]}


def reason(error: BaseException) -> str:
    """Says why a request failed. The library's own messages quote the URL, which may hold a token."""
    if isinstance(error, exceptions.MaxRetryError) and error.reason:
        return reason(error.reason)
    if isinstance(error, exceptions.ProxyError):
        return f"the proxy failed: {reason(error.original_error)}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the certificate is not trusted: {error.verify_message}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, TimeoutError):
        return "the server did not answer in time"
    if isinstance(error, exceptions.LocationValueError | exceptions.ProxySchemeUnknown):
        return "the address is not valid"
    if isinstance(error, exceptions.ResponseError):
        return "the server redirects too many times"
    if isinstance(error, exceptions.IncompleteRead | ConnectionError):
        return "the server closed the connection too soon"
    cause = error.__cause__ or next((part for part in error.args if isinstance(part, BaseException)), None)
    return reason(cause) if cause else "the answer is not valid HTTP"
