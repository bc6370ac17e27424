import re

from fastapi import Response

from shunter.errors import Forbidden, RequestTooLarge, Unauthenticated
from shunter_api.dashboard import sessions
from shunter_api.dashboard.visit import Pages, Visit, log

_LONGEST_FORM = 32_768  # kept small, because it is read before authentication
_OWN_PAGE = re.compile(r"[\w-]+(/[\w-]+)*(\?[!-~]*)?|\?[!-~]*", re.ASCII)

pages = Pages(signed_in=False)


@pages.get("/sign-in")
async def sign_in_form(visit: Visit) -> Response:
    return _form(visit, visit.request.query_params.get("next", ""))


@pages.post("/sign-in")
async def sign_in(visit: Visit) -> Response:
    if (length := visit.call.declared_length) is None or length > _LONGEST_FORM:
        raise RequestTooLarge(f"The sign-in form needs a Content-Length of at most {_LONGEST_FORM} bytes.")
    form = await visit.form()
    token, wanted = re.sub(rb"(?i)^bearer\s+", b"", form.raw("token").strip()), form.text("next")
    try:
        visit.check_csrf(form.text("csrf"))
        await visit.authenticate(token)
    except (Unauthenticated, Forbidden) as refusal:
        log.info("A sign-in was refused: %s", refusal.detail)
        return _form(visit, wanted, refusal)
    with visit.logged("sign in to", "the dashboard"):
        await sessions.end(visit.runtime.store.database, visit.cookie)
        cookie = await sessions.begin(visit.runtime.store.database, token)
    response = visit.go_to(wanted if _OWN_PAGE.fullmatch(wanted) else "")
    return _with_cookie(visit, response, cookie, sessions.LIFETIME)


@pages.post("/sign-out")
async def sign_out(visit: Visit) -> Response:
    """Works with a withdrawn key too, so that the session does not come back if the key is restored."""
    visit.check_csrf(visit.request.headers.get("x-csrf-token", ""))
    await sessions.end(visit.runtime.store.database, visit.cookie)
    return _with_cookie(visit, visit.go_to("sign-in"), "", 0)


def _form(visit: Visit, wanted: str, refusal: Unauthenticated | Forbidden | None = None) -> Response:
    """A visitor with no cookie gets one with no session, because the form's CSRF token is derived from it."""
    is_new, visit.cookie = not visit.cookie, visit.cookie or sessions.new_cookie()
    response = visit.render("sign_in.html", refusal.status if refusal else 200, next=wanted, refusal=refusal)
    return _with_cookie(visit, response, visit.cookie, sessions.LIFETIME) if is_new else response


def _with_cookie(visit: Visit, response: Response, cookie: str, lifetime: int) -> Response:
    # Behind a proxy that ends TLS, only the browser's Origin header tells the scheme.
    # A cookie with no path applies to the folder of the page that set it, which is /ui under any prefix.
    secure = visit.request.url.scheme == "https" or visit.request.headers.get("origin", "").startswith("https:")
    response.set_cookie(sessions.COOKIE, cookie, lifetime, path=None, secure=secure, httponly=True, samesite="lax")
    return response
