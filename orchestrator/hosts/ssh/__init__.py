"""SSH hosts, reached as the user's OpenSSH configuration says, through paramiko or OpenSSH's own client."""

import logging

# Without a handler, paramiko's own threads print a traceback for every error that we report anyway.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
