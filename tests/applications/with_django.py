"""A small shop on Django and psycopg. Its argument is the server's socket folder."""

import sys

import django
from django.conf import settings
from django.db import connection, models, transaction

database = {"ENGINE": "django.db.backends.postgresql", "NAME": "shop", "USER": "app"}
settings.configure(DATABASES={"default": database | {"HOST": sys.argv[1]}})
django.setup()


class Customer(models.Model):
    id = models.AutoField(primary_key=True)
    tenant = models.IntegerField()
    email = models.TextField(unique=True)

    class Meta:
        app_label, db_table = "shop", "customer"


class Purchase(models.Model):
    id = models.AutoField(primary_key=True)
    tenant = models.IntegerField()
    customer = models.ForeignKey(Customer, models.CASCADE)
    amount = models.IntegerField()

    class Meta:
        app_label, db_table = "shop", "purchase"


connection.cursor().execute("SET search_path = shop; SET app.key = 'marked-key'")
for request in range(1, 25):
    tenant = request % 50
    with transaction.atomic():
        connection.cursor().execute("SET LOCAL app.tenant = %s", [tenant])
        customer = Customer.objects.create(tenant=tenant, email=f"marked-new-{request}")
        with transaction.atomic():
            Purchase.objects.bulk_create(
                Purchase(tenant=tenant, customer=customer, amount=n) for n in range(2 + request % 4)
            )
    with transaction.atomic():
        connection.cursor().execute("SET LOCAL app.tenant = %s", [tenant])
        Purchase.objects.aggregate(models.Sum("amount"))
        list(Purchase.objects.values("amount").annotate(models.Count("id")).order_by("amount"))
        Purchase.objects.filter(customer=customer).update(amount=models.F("amount") + 1)
    list(Customer.objects.filter(id__in=range(1, 1 + request)))
    for each in Customer.objects.filter(tenant=tenant).order_by("id")[:3].iterator(chunk_size=2):
        Customer.objects.get(email=each.email)
