"""This stand-in for GitHub serves, on loopback, git and the bot's routes with their documented limits and errors."""

import base64
import hashlib
import json
import os
import re
import subprocess
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt

TOKEN = "ghp_hunter2hunter2"
NAME = "acme/kernels"
APP_ID = "4711"


class Refusal(Exception):
    def __init__(self, status, message, headers=None):
        self.answer = status, {"message": message}, headers or {}


@dataclass
class InjectedFault:
    """This happens to the next request that matches. With `applied`, the request takes effect all the same."""

    pattern: str
    status: int = 502
    message: str = "Server Error"
    headers: dict = field(default_factory=dict)
    applied: bool = False
    silence: float = 0


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


class GitHub:
    def __init__(self, history, name=NAME):
        self.history, self.name = history, name
        self.pulls, self.comments, self.statuses, self.check_runs = {}, [], [], []
        self.permissions = {"maintainer": "write", "owner": "admin", "stranger": "read"}
        self.faults, self.requests, self.writes, self.git_authorizations = [], [], [], []
        self.app_key, self.app_tokens, self.may_push = None, [], True
        self._ids, self._lock = count(100), threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"github": self}))
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.api_url, self.git_url = f"{self.origin}/api/v3", f"{self.origin}/{name}.git"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    # What people do.

    def push(self, number, sha, author="maintainer", fork=None, target="main"):
        self.pulls[number] = {
            "number": number,
            "state": "open",
            "user": {"login": author},
            "head": {"sha": sha, "ref": "topic", "repo": {"full_name": f"{fork or author}/kernels"}},
            "base": {"sha": "0" * 40, "ref": target},
            "updated_at": now(),
        }
        return {"action": "synchronize", "pull_request": self.pulls[number], "repository": {"full_name": self.name}}

    def change(self, number, **fields):
        self.pulls[number] |= {"updated_at": now(), **fields}
        return {"action": "edited", "pull_request": self.pulls[number], "repository": {"full_name": self.name}}

    def say(self, number, body, author="maintainer"):
        made = next(self._ids)
        comment = {"id": made, "number": number, "body": body, "user": {"login": author}, "created_at": now()}
        page = "pull" if number in self.pulls else "issues"
        comment["html_url"] = f"{self.origin}/{self.name}/{page}/{number}#issuecomment-{made}"
        self.comments.append(comment)
        issue = {"number": number, **({"pull_request": {}} if number in self.pulls else {})}
        return {"action": "created", "issue": issue, "comment": comment, "repository": {"full_name": self.name}}

    # What they see.

    def said(self, number=1):
        mine = [comment for comment in self.comments if comment["user"]["login"] in ("farm-bot", "vkfarm[bot]")]
        return [comment["body"] for comment in mine if comment["number"] == number]

    def status(self, sha):
        return next(
            ((status["state"], status["description"]) for status in self.statuses[::-1] if status["sha"] == sha), None
        )

    # The API.

    def answer(self, method, url, headers, body):
        with self._lock:
            self.requests.append(line := f"{method} {url.path.removeprefix('/api/v3')}")
            fault = next((planned for planned in self.faults if re.search(planned.pattern, line)), None)
            try:
                if not fault or fault.applied:
                    answer = self._route(line, url, headers, body)
            except Refusal as refusal:
                answer = refusal.answer
            if not fault:
                return answer
            self.faults.remove(fault)
        time.sleep(fault.silence)
        return fault.status, {"message": fault.message}, fault.headers

    def _route(self, line, url, headers, body):
        token, query = headers.get("Authorization", "").removeprefix("Bearer "), dict(parse_qsl(url.query))
        if not headers.get("User-Agent") or not headers.get("X-GitHub-Api-Version"):
            raise Refusal(400, "A header is missing")
        if re.fullmatch(r"\w+ (/app(/.*)?|/repos/.*/installation)", line):
            return 200, self._for_app(line, token), {}
        if token not in (TOKEN, *self.app_tokens):
            raise Refusal(401, "Bad credentials")
        if line == "GET /user" and token == TOKEN:
            return 200, {"login": "farm-bot"}, {}
        line = line.replace(f"/repos/{self.name}", "", 1)
        if not line.startswith("GET"):
            if sum(at > time.time() - 60 for at in self.writes) >= 80:
                raise Refusal(403, "You have exceeded a secondary rate limit")
            self.writes.append(time.time())
            return 201, self._write(line, json.loads(body), as_app=token != TOKEN), {}
        found = self._read(line, query)
        if not isinstance(found, list):
            return 200, found, {}
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        items = found[(page - 1) * size : page * size]
        more = {"ETag": f'"{hashlib.sha256(json.dumps(items).encode()).hexdigest()}"'}
        if len(found) > page * size:
            more["Link"] = f'<{self.origin}{url.path}?{urlencode({**query, "page": page + 1})}>; rel="next"'
        if headers.get("If-None-Match") == more["ETag"]:
            self.requests[-1] += " (free)"
            return 304, None, more
        return 200, {"check_runs": items} if line.endswith("check-runs") else items, more

    def _for_app(self, line, token):
        try:
            claims = jwt.decode(token, self.app_key, ["RS256"], issuer=APP_ID)
        except jwt.PyJWTError:
            raise Refusal(401, "A JSON web token could not be decoded") from None
        if claims["exp"] > time.time() + 600:
            raise Refusal(401, "'Expiration time' claim ('exp') is too far in the future")
        if line == "POST /app/installations/9/access_tokens":
            self.app_tokens.append(f"ghs_hunter2_{next(self._ids)}")
            return {"token": self.app_tokens[-1]}
        if line not in ("GET /app", f"GET /repos/{self.name}/installation"):
            raise Refusal(404, "Not Found")
        return {"id": 9, "slug": "vkfarm"}

    def _read(self, line, query):
        match line.split("/")[1:]:
            case []:
                return {"permissions": {"push": self.may_push}}
            case ["pulls"]:
                return sorted(self.pulls.values(), key=lambda pull: (pull["updated_at"], pull["number"]), reverse=True)
            case ["pulls", number] if int(number) in self.pulls:
                return self.pulls[int(number)]
            case ["collaborators", login, "permission"] if login in self.permissions:
                return {"permission": self.permissions[login]}
            case ["issues", "comments"]:
                return [comment for comment in self.comments if comment["created_at"] >= query["since"]]
            case ["issues", number, "comments"]:
                return [comment for comment in self.comments if comment["number"] == int(number)]
            case ["commits", sha, "check-runs"]:
                return [check for check in self.check_runs if check["head_sha"] == sha]
        raise Refusal(404, "Not Found")

    def _write(self, line, body, as_app):
        if len(body.get("body", "")) > 65_536 or len(body.get("output", {}).get("summary", "").encode()) > 65_535:
            raise Refusal(422, "Body is too long (maximum is 65536 characters)")
        if "check-runs" in line and not as_app:
            raise Refusal(403, "You must authenticate via a GitHub App.")
        match line.split("/"):
            case ["POST ", "issues", number, "comments"]:
                return self.say(int(number), body["body"], "vkfarm[bot]" if as_app else "farm-bot")["comment"]
            case ["PATCH ", "issues", "comments", which]:
                return _update(self.comments, which, body)
            case ["POST ", "statuses", sha]:
                if len(body["description"]) > 140 or max(map(ord, body["description"])) > 0xFFFF:
                    raise Refusal(422, "Validation Failed")
                if body["state"] not in ("error", "failure", "pending", "success"):
                    raise Refusal(422, "Validation Failed")
                self.statuses.append({**body, "sha": sha})
                return body
            case ["POST ", "check-runs"]:
                self.check_runs.append({**body, "id": next(self._ids)})
                return self.check_runs[-1]
            case ["PATCH ", "check-runs", which]:
                closed = _update(self.check_runs, which, {})["status"] == "completed"
                return _update(self.check_runs, which, body | ({"status": "completed"} if closed else {}))
        raise Refusal(404, "Not Found")

    def git(self, method, url, headers, body):
        """The repository is private."""
        self.git_authorizations.append(given := headers.get("Authorization"))
        if fault := next((planned for planned in self.faults if re.search(planned.pattern, url.path)), None):
            return fault.status, b"", fault.headers
        if base64.b64decode((given or "").removeprefix("Basic ")).decode().partition(":")[2] not in (
            TOKEN,
            *self.app_tokens,
        ):
            return 401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'}
        request = {
            "GIT_PROJECT_ROOT": str(self.history.path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": "/.git" + url.path.partition(".git")[2],
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": method,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=os.environ | request, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        return 200, content, dict(line.split(": ", 1) for line in head.decode().split("\r\n"))


def _update(things, which, fields):
    for thing in things:
        if thing["id"] == int(which):
            thing |= fields
            return thing
    raise Refusal(404, "Not Found")


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        respond = self.github.answer if url.path.startswith("/api/v3/") else self.github.git
        status, content, headers = respond(self.command, url, self.headers, body)
        content = content if isinstance(content, bytes) else b"" if content is None else json.dumps(content).encode()
        try:
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)
        except ConnectionError:
            pass  # The client has timed out.

    do_GET = do_POST = do_PATCH = serve

    def log_message(self, *_):
        pass
