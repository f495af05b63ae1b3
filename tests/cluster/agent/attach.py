"""The kubelet's side of `attach`: a WebSocket with the protocol v4.channel.k8s.io."""

import base64
import contextlib
import hashlib
import struct
import threading

PROTOCOL = "v4.channel.k8s.io"
ACCEPT_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # From RFC 6455.
FINAL, BINARY, CLOSE = 0x80, 0x2, 0x8
STDIN, STDERR = b"\0", b"\2"


def serve(handler, container, log):
    """Until the client leaves. As with `stdinOnce`, that ends the container's input."""
    key = hashlib.sha1((handler.headers["Sec-WebSocket-Key"] + ACCEPT_SUFFIX).encode())
    handler.send_response(101)
    handler.send_header("Connection", "Upgrade")
    handler.send_header("Upgrade", "websocket")
    handler.send_header("Sec-WebSocket-Accept", base64.b64encode(key.digest()).decode())
    handler.send_header("Sec-WebSocket-Protocol", PROTOCOL)
    handler.end_headers()
    handler.close_connection = True

    lines = log.read(follow=True, start=len(log))
    threading.Thread(target=_send_output, args=[handler.wfile, lines], daemon=True).start()
    with container.stdin:
        while message := _receive(handler.rfile):
            if message.startswith(STDIN):
                container.stdin.write(message[1:])
                container.stdin.flush()


def _send_output(stream, lines):
    with contextlib.suppress(OSError, ValueError):
        for line in lines:
            message = STDERR + line
            size = len(message)
            length = bytes([size]) if size < 126 else struct.pack("!BH", 126, size)
            stream.write(bytes([FINAL | BINARY]) + length + message)
        stream.write(bytes([FINAL | CLOSE, 0]))


def _receive(stream):
    """The next message, or nothing at the end."""
    head = stream.read(2)
    if len(head) < 2 or head[0] != FINAL | BINARY:
        return b""
    size = head[1] & 0x7F
    if size >= 126:
        size = int.from_bytes(stream.read(2 if size == 126 else 8))
    mask, masked = stream.read(4), stream.read(size)
    masks = (mask * (size // 4 + 1))[: len(masked)]
    return (int.from_bytes(masked) ^ int.from_bytes(masks)).to_bytes(len(masked))
