"""Apply the three tests to real data that come with scikit-learn."""

from sklearn.datasets import load_diabetes, load_iris
from sklearn.mixture import GaussianMixture

from sklearn_kertest import KernelAssociationTest, KSDGoodnessOfFit, MMDTwoSample


def report(question, test, if_rejected, otherwise):
    answer = if_rejected if test.reject_ else otherwise
    print(f"{question}\n\n{test.summary()}\n\nAnswer: {answer}\n{'-' * 79}")


def main():
    X, progression = load_diabetes(return_X_y=True)
    age_sex_bmi_pressure, blood = X[:, :4], X[:, 4:]
    test = KernelAssociationTest(random_state=0)
    report(
        "1. Do six blood measurements tell us about the progression of diabetes,\n"
        "   beyond age, sex, body mass index and blood pressure?",
        test.fit(blood, progression, covariates=age_sex_bmi_pressure),
        "yes, they are associated with it.",
        "the data show no association.",
    )

    flowers, species = load_iris(return_X_y=True)
    sepals, two_species = flowers[species > 0, :2], species[species > 0]
    report(
        "2. Do the sepals of Iris versicolor and Iris virginica differ?",
        MMDTwoSample(random_state=0).fit(sepals, two_species),
        "yes, their sizes have different distributions.",
        "the data show no difference.",
    )

    # One component is the family of all normal distributions.
    test = KSDGoodnessOfFit(GaussianMixture(n_components=1), random_state=0)
    report(
        "3. Do the patients' body mass index and blood pressure follow a normal law?",
        test.fit(age_sex_bmi_pressure[:, 2:]),
        "no normal distribution fits them.",
        "they may; the data give no evidence against it.",
    )


if __name__ == "__main__":
    main()
