from tests.exports.conftest import convert, write  # noqa: F401
