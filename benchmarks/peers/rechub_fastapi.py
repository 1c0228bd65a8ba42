"""The exported torch-rechub model behind FastAPI, giving bare scores and logging nothing.

    python -m benchmarks.peers.rechub_fastapi MODEL

The endpoint is `async`, which spares a hop to a thread, and declares its answer's type, which lets
pydantic write the JSON. uvicorn runs on uvloop and httptools, with no access log, as hedgerank's.
"""

import gc
import socket
import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel, create_model

from benchmarks.logs import NUMERIC, TEXT
from benchmarks.peers.rechub_onnx import OF_CANDIDATE, Ranker

Candidate = create_model(
    "Candidate",
    **{name: str if name in TEXT else int for name in OF_CANDIDATE},
    **dict.fromkeys(NUMERIC, float | None),
)


class Request(BaseModel):
    user: str
    candidates: list[Candidate]
    top: int | None = None


class Item(BaseModel):
    item: str
    score: float


class Answer(BaseModel):
    items: list[Item]


def build(model: str) -> FastAPI:
    """The application."""
    app, ranker = FastAPI(), Ranker(model, threads=1)

    @app.post("/rank", response_model=Answer)
    async def rank(request: Request) -> dict[str, object]:
        candidates = list(map(vars, request.candidates))
        items, scores = ranker.rank(user=request.user, candidates=candidates)
        pairs = zip(items[: request.top], scores, strict=False)
        return {"items": [{"item": item, "score": score} for item, score in pairs]}

    @app.get("/readyz")
    async def ready() -> None:
        return None

    return app


if __name__ == "__main__":
    config = uvicorn.Config(build(sys.argv[1]), access_log=False, timeout_keep_alive=620)
    gc.freeze()
    gc.set_threshold(20_000)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        uvicorn.Server(config).run([listener])
