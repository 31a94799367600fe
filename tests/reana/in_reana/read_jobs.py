"""Prints a workflow's jobs as reana-db's model reads them, in the order that users get."""

import json
import sys

from reana_db.database import Session
from reana_db.models import Job

jobs = Session.query(Job).filter_by(workflow_uuid=sys.argv[1]).order_by(Job.created)
names = [column.name for column in Job.__table__.columns]
rows = [{name: getattr(job, name) for name in names} | {"status": job.status.name} for job in jobs]
print(json.dumps(rows, default=str))
