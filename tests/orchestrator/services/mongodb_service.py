"""Refunds on MongoDB, in a database of its own choice. With "yes", it claims atomically."""

import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from json import dumps
from urllib.request import urlopen

from pymongo import MongoClient

orders = MongoClient(os.environ["MONGODB_URL"]).shop.orders


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        order = {"_id": self.path}
        waiting = {**order, "questions": ["refund"]}
        if self.command == "PUT":
            orders.update_one(order, {"$setOnInsert": {**waiting, "done": False}}, upsert=True)
        elif self.command == "POST" and self.is_mine(waiting):
            urlopen(f"{os.environ['BANK_URL']}/refunds", b"{}", timeout=60).close()
            orders.update_one(order, {"$set": {"questions": [], "done": True}})
        found = orders.find_one(order)
        self.send_response(200 if found else 404)
        self.end_headers()
        self.wfile.write(dumps(found).encode())

    do_GET = do_PUT = do_POST = respond

    def is_mine(self, waiting):
        if sys.argv[1] == "yes":
            return orders.find_one_and_update(waiting, {"$set": {"questions": []}})
        return orders.find_one(waiting)


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
