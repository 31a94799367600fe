"""Has reana-db make its tables in an empty database, and adds the workflow of the first argument."""

import sys

from reana_db.database import Session, init_db
from reana_db.models import Workflow

init_db()
Session.execute(Workflow.__table__.insert().values(id_=sys.argv[1], name="test"))
Session.commit()
