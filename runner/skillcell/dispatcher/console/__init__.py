"""The web console: static pages, and the sessions through which they use the ordinary API.

Invariants:
- The console grants nothing. A session stands for a token, and the API decides what that token may do.
- The browser never stores the token. A request needs both the session's cookie and its CSRF value.
- The pages put what the API returns into text nodes only, and the content security policy allows no other script.

Start with `site.py` for the routes, and with `static/app.js` for the pages.
"""
