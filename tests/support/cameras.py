"""Network cameras on loopback, each a process that a test can kill, pause and start again.

One films a flat grey at 30 frames a second: H.264 over RTSP, or Motion JPEG over HTTP.
"""

import base64
import contextlib
import itertools
import re
import socketserver
import struct
import subprocess
import sys
import time
from fractions import Fraction

import av
import numpy as np

USER, PASSWORD = "admin", "hunter2"
SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
)


class Camera:
    def __init__(self, protocol):
        self.protocol, self.port, self.process = protocol, 0, None

    def start(self, level):
        command = [sys.executable, __file__, self.protocol, str(self.port), str(level)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        with self.process.stdout as announcement:
            self.port = int(announcement.readline())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def url(self, password=PASSWORD):
        return f"{self.protocol}://{USER}:{password}@127.0.0.1:{self.port}/live"


def film(codec, pixel_format, level, **options):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 48, pixel_format
    encoder.time_base, encoder.gop_size, encoder.options = Fraction(1, 30), 10, options
    frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8), "rgb24")
    frame = frame.reformat(format=pixel_format)
    for frame.pts in itertools.count():
        yield from map(bytes, encoder.encode(frame))
        time.sleep(1 / 30)


class Client(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            while request := b"".join(iter(self.line, b"")).decode():
                self.answer(request, *sys.argv[1::2])

    def line(self):
        return self.rfile.readline().replace(b"\r\n", b"\n").lstrip(b"\n")

    def answer(self, request, protocol, level):
        sequence = re.search(r"CSeq: \d+", request)

        def reply(status, *headers, body=""):
            start = [f"{protocol.upper()}/1.0 {status}", *([sequence[0]] if sequence else [])]
            self.wfile.write("\r\n".join([*start, *headers, "", body]).encode())

        if base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode() not in request:
            reply("401 Unauthorized", 'WWW-Authenticate: Basic realm="x"', "Content-Length: 0")
        elif request.startswith("GET"):
            reply("200 OK", "Content-Type: multipart/x-mixed-replace; boundary=next")
            for jpeg in film("mjpeg", "yuvj420p", int(level)):
                head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")
        elif request.startswith("DESCRIBE"):
            reply(
                "200 OK", "Content-Type: application/sdp", f"Content-Length: {len(SDP)}", body=SDP
            )
        else:
            reply("200 OK", "Session: 1", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
            if request.startswith("PLAY"):
                self.play(int(level))

    def play(self, level):
        numbers = itertools.count()
        for index, packet in enumerate(film("libx264", "yuv420p", level, tune="zerolatency")):
            units = re.split(b"\0?\0\0\1", packet)[1:]
            for unit in units:
                kind = 96 | (unit is units[-1]) << 7
                rtp = struct.pack("!BBHII", 0x80, kind, next(numbers) % 65536, index * 3000, 1)
                self.wfile.write(struct.pack("!cBH", b"$", 0, len(rtp + unit)) + rtp + unit)


if __name__ == "__main__":
    socketserver.ThreadingTCPServer.allow_reuse_address = True
    with socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[2])), Client) as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()
