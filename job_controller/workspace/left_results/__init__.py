"""Results that stay on a cluster. The batch backend imports these modules too, which are not public."""
