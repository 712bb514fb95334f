"""A stand-in for the Hub on loopback: the part of its API that the huggingface_hub and datasets clients use."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import yaml

TOKEN = "hf_stand_in_token"
PART_SIZE = 4096
NOT_FOUND = 404, {"error": "Not found"}, {"X-Error-Code": "EntryNotFound"}


@dataclass
class Repository:
    private: bool
    files: dict[str, bytes] = field(default_factory=dict)

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class Hub:
    """`faults` maps a part of a path to the replies that the next requests for it get. `None` drops a connection."""

    def __init__(self):
        self.repositories, self.faults, self.multipart_uploads = {}, {}, 0
        self._parts, self._large = {}, {}

    def __call__(self, request):
        path, url = unquote(urlsplit(request.path).path), f"http://{request.headers['Host']}"
        for part, replies in self.faults.items():
            if part in path and replies:
                return replies.pop(0)
        if storage := re.fullmatch(r"/storage/(\w+)(?:/(\d+))?", path):
            return self._store(request, *storage.groups())
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"error": "Invalid credentials"}
        body = json.loads(request.body) if "/json" in request.headers.get("Content-Type", "").replace("+", "/") else {}
        if path == "/api/whoami-v2":
            return 200, {"name": "me"}
        if path == "/api/validate-yaml":
            yaml.safe_load(body["content"].split("---\n")[1])
            return 200, {}
        if path == "/api/repos/create":
            name = f"{body['organization'] or 'me'}/{body['name']}"
            if not name.startswith("me/"):
                return 403, {"error": "No rights in this namespace"}
            status = 409 if name in self.repositories else 200
            self.repositories.setdefault(
                name, Repository(body.get("visibility") == "private" or bool(body.get("private")))
            )
            return status, {"url": f"{url}/{'datasets/' * (body.get('type') == 'dataset')}{name}"}
        name, action, rest = re.fullmatch(
            r"(?:/api)?(?:/datasets|/models)?/([^/]+/[^/]+?)(?:\.git)?(?:/([\w-]+)(.*))?", path
        ).groups()
        if name not in self.repositories:
            return 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}
        return self._repository(request, url, name, action, "/".join((rest or "").split("/")[2:]), body)

    def _repository(self, request, url, name, action, path, body):
        repository = self.repositories[name]
        files = repository.files
        if action in (None, "revision"):
            siblings = [{"rfilename": file} for file in files]
            return 200, {"id": name, "sha": repository.commit, "private": repository.private, "siblings": siblings}
        if action == "auth-check":
            return 200, {}
        if action == "tree":
            below = [each for each in self._entries(files) if each["path"].startswith(path + "/" * bool(path))]
            shallow = [each for each in below if "/" not in each["path"][len(path) + 1 :]]
            return (
                (200, below if "recursive=true" in request.path.lower() else shallow)
                if below or not path
                else NOT_FOUND
            )
        if action == "resolve":
            if path not in files:
                return NOT_FOUND
            return (
                200,
                files[path],
                {"ETag": hashlib.sha1(files[path]).hexdigest(), "X-Repo-Commit": repository.commit},
            )
        if action == "preupload":
            modes = [
                (each["path"], "regular" if each["path"].endswith((".md", ".svg", ".json")) else "lfs")
                for each in body["files"]
            ]
            return 200, {"files": [{"path": file, "uploadMode": mode, "shouldIgnore": False} for file, mode in modes]}
        if action == "info":
            return 200, {
                "transfer": "multipart",
                "objects": [each | self._upload_plan(url, **each) for each in body["objects"]],
            }
        if action == "commit":
            for line in map(json.loads, request.body.splitlines()[1:]):
                key, value = line["key"], line["value"]
                if key == "deletedFile":
                    del files[value["path"]]
                else:
                    files[value["path"]] = (
                        self._large[value["oid"]] if key == "lfsFile" else base64.b64decode(value["content"])
                    )
            return 200, {"commitUrl": f"{url}/{name}/commit/{repository.commit}", "commitOid": repository.commit}
        return NOT_FOUND

    def _entries(self, files):
        folders = {file[:end] for file in files for end in range(len(file)) if file[end] == "/"}
        return [{"type": "directory", "path": folder, "oid": "0"} for folder in folders] + [
            {"type": "file", "path": file, "size": len(content), "oid": "0"} for file, content in files.items()
        ]

    def _upload_plan(self, url, oid, size):
        if oid in self._large:
            return {}
        parts = {str(number + 1): f"{url}/storage/{oid}/{number}" for number in range(-(-size // PART_SIZE))}
        header = {"chunk_size": str(PART_SIZE), **parts} if len(parts) > 1 else {}
        return {"actions": {"upload": {"href": f"{url}/storage/{oid}", "header": header}}}

    def _store(self, request, oid, part):
        if part is not None:
            self._parts[oid, int(part)] = request.body
            return 200, {}, {"ETag": part}
        content = request.body
        if request.command == "POST":
            self.multipart_uploads += 1
            content = b"".join(self._parts[oid, number] for number in range(len(json.loads(request.body)["parts"])))
        assert hashlib.sha256(content).hexdigest() == oid
        self._large[oid] = content
        return 200, {}
