"""HTTP conversations, with secrets planted wherever HTTP carries them."""

from tests.capture.talking import connection

SECRETS = ["querysecret", "cookiesecret", "dG9rZW5zZWNyZXQ", "bodysecret", "sessionsecret", "urlsecret"]
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
PROGRAM = b"MZ\x90\0".ljust(60, b"\0") + b"\x80\0\0\0".ljust(68, b"\0") + b"PE\0\0" + bytes(100)
LOGIN = "Authorization: Basic dG9rZW5zZWNyZXQ="


def message(first_line, headers, body):
    length = [f"Content-Length: {len(body)}"] if body and "Transfer-Encoding: chunked" not in headers else []
    return "\r\n".join([first_line, *headers, *length, "", ""]).encode() + body


def request(start="GET /", *headers, body=b"", host="shop.example"):
    return message(f"{start} HTTP/1.1", [f"Host: {host}", *headers], body)


def response(status=200, *headers, body=b""):
    return message(f"HTTP/1.1 {status} Words", headers, body)


def form(name, content):
    return b'--b\r\nContent-Disposition: form-data; name="f"; filename="%s"\r\n\r\n%s\r\n--b--' % (
        name,
        content,
    )


TALKS = {
    "browsing": [
        request(
            "GET /a/cart.php;id=sessionsecret?key=querysecret#top",
            f"User-Agent: {BROWSER}",
            "accept: */*",
            "Cookie: id=cookiesecret",
            host="Shop.Example:8080",
        ),
        response(302),
        request("POST /login", body=b"user=ann&password=bodysecret"),
        response(200, "Content-Type: text/html", body=b"<html>bodysecret</html>"),
    ],
    "download": [
        request("GET /logo.png", host="192.0.2.9"),
        response(200, "Content-Type: image/png", "Transfer-Encoding: chunked", body=b"e8\r\n" + PROGRAM),
        request("GET /next"),
        response(200, body=b"GIF89a" + bytes(20)),
    ],
    "guessing": [
        *(request(), response(401)),
        *(request("GET /", LOGIN), response(401)) * 3,
        *(request("GET /", LOGIN), response(200)),
    ],
    "upload": [request("POST /new", body=form(b"a.dat", b"\x7fELF" + bytes(40))), response(201)],
    "proxy": [request("GET http://ann:urlsecret@shop.example/a?b=querysecret"), response(502)],
    "tunnel": [request("CONNECT ann:urlsecret@shop.example:443"), response(200), b"\1\2\3" * 9],
}
SAMPLES = {f"http {name}": connection(*talk) for name, talk in TALKS.items()}

OTHER_TALKS = {
    "shell": [b"Microsoft Windows [Version 10.0.1]\r\n\r\nC:\\Users\\ann>", b"net user ann bodysecret\n"],
    "miner": [
        b'{"id":1,"method":"login","params":{"login":"cookiesecret","pass":"bodysecret"}}\n',
        b'{"id":1,"result":{"job":{"blob":"%s"}}}\n' % (b"0a" * 76),
    ],
    "bare file": [b"", PROGRAM + b"bodysecret"],
    "mqtt": [b"\x10\x20\0\4MQTT\4\xc2\0\x3c\0\1a\0\3ann\0\x0abodysecret", b"\x20\2\0\0"],
}
SAMPLES |= {name: connection(*talk) for name, talk in OTHER_TALKS.items()}
