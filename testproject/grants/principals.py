from motive_django import visitors


def principal(request):
    """Anyone may draft a grant application. The other examples need an account."""
    return visitors.principal(request) if request.path.startswith("/grants/") else request.user
