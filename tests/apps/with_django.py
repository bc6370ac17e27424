"""A thread train that uses Django's ORM, on the Postgres database that DJANGO_DATABASE_URL names."""

import os

import django
from django.conf import settings
from django.db import connection
from psycopg.conninfo import conninfo_to_dict

from shunter import App

options = conninfo_to_dict(os.environ["DJANGO_DATABASE_URL"])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
settings.configure(DATABASES={"default": database | {"CONN_MAX_AGE": None}})
django.setup()
app = App()


@app.train("backend")
def backend() -> int:
    with connection.cursor() as cursor:
        cursor.execute("select pg_backend_pid()")
        return cursor.fetchone()[0]
